/* Prints the one-way latency of active messages between tasks 0 and 1. Each is sent from the
 * handler of the last, as in `bench-harness pingpong`.
 *
 *   pingpong [BYTES [TRIPS_IN_A_BATCH]]
 */
#include <pami.h>
#include <stdio.h>
#include <string.h>

/* The median of many short batches leaves out those that lost their core. */
enum { BALL, BATCHES = 201 };

static size_t bytes = 8, immediate_max;
static char *outgoing, *incoming;
static pami_endpoint_t partner;
static long received, returns, sending;

static void check(pami_result_t result) {
  char text[400];
  if (result == PAMI_SUCCESS) return;
  PAMI_Error_text(text, sizeof text);
  fprintf(stderr, "%s\n", text);
  exit(1);
}

static void on_sent(pami_context_t context, void *cookie, pami_result_t result) {
  check(result);
  sending--;
}

static void hit(pami_context_t context) {
  pami_send_t send = {.send = {.data = {outgoing, bytes}, .dispatch = BALL, .dest = partner},
                      .events = {.local_fn = on_sent}};
  sending += bytes > immediate_max;
  check(bytes > immediate_max ? PAMI_Send(context, &send)
                              : PAMI_Send_immediate(context, &send.send));
}

static void on_received(pami_context_t context, void *cookie, pami_result_t result) {
  check(result);
  received++;
  if (returns-- > 0) hit(context);
}

static void on_ball(pami_context_t context, void *cookie, const void *header, size_t header_size,
                    const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  if (recv) {
    recv->addr = incoming;
    recv->local_fn = on_received;
  } else {
    memcpy(incoming, data, size);
    on_received(context, NULL, PAMI_SUCCESS);
  }
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  pami_client_t client;
  pami_context_t context;
  pami_configuration_t job[] = {{PAMI_CLIENT_TASK_ID}, {PAMI_CLIENT_NUM_TASKS}};
  pami_configuration_t limit = {PAMI_DISPATCH_SEND_IMMEDIATE_MAX};
  check(PAMI_Client_create("pingpong", &client, NULL, 0));
  check(PAMI_Client_query(client, job, 2));
  check(PAMI_Context_createv(client, NULL, 0, &context, 1));
  check(PAMI_Dispatch_set(context, BALL, (pami_dispatch_callback_function){on_ball}, NULL,
                          (pami_dispatch_hint_t){0}));
  check(PAMI_Dispatch_query(context, BALL, &limit, 1));

  size_t task = job[0].value.intval;
  long trips = argc > 2 ? atol(argv[2]) : 100;
  if (argc > 1) bytes = strtoul(argv[1], NULL, 10);
  outgoing = malloc(bytes + 1), incoming = calloc(bytes + 1, 1);
  if (job[1].value.intval != 2 || trips < 1 || !outgoing || !incoming) {
    fprintf(stderr, "usage: transport-run -n 2 %s [BYTES [TRIPS_IN_A_BATCH]]\n", argv[0]);
    return 2;
  }
  memset(outgoing, 'p', bytes);
  immediate_max = limit.value.intval;
  check(PAMI_Endpoint_create(client, 1 - task, 0, &partner));

  double usec[BATCHES];
  returns = BATCHES * trips;
  for (int batch = 0; batch < BATCHES; batch++) {
    double start = PAMI_Wtime(client);
    if (task == 0) returns = trips - 1, hit(context);
    while (received < (batch + 1) * trips || sending) check(PAMI_Context_advance(context, 100));
    usec[batch] = (PAMI_Wtime(client) - start) * 1e6 / (2 * trips);
  }
  qsort(usec, BATCHES, sizeof *usec, ascending);
  if (task == 0) printf("%zu bytes: %.3f us\n", bytes, usec[BATCHES / 2]);

  check(PAMI_Context_destroyv(&context, 1));
  check(PAMI_Client_destroy(&client));
  return memcmp(incoming, outgoing, bytes) != 0;
}
