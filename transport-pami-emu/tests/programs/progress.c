/* What programs expect to happen while they do not advance. Each case needs cold connections,
 * and so a run of its own. */
#include <pthread.h>
#include <sys/mman.h>

#include "common.h"

enum { OFFER, ACK, NOTE };

typedef struct {
  pami_memregion_t region;
  size_t size;
  pami_endpoint_t waiting;
} offer_t;

static struct {
  pami_memregion_t region;
  unsigned char *memory;
  size_t size;
  pami_endpoint_t partner;
  int finished;
} transfer;

static void expose(pami_context_t context, size_t size) {
  size_t granted;
  transfer.size = size;
  transfer.memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(PAMI_Memregion_create(context, transfer.memory, size, &granted, &transfer.region));
  CHECK(granted == size);
}

/* Any later access by the library would fault. */
static void withdraw(pami_context_t context) {
  OK(PAMI_Memregion_destroy(context, &transfer.region));
  CHECK(munmap(transfer.memory, transfer.size) == 0);
  transfer.finished++;
}

static void on_got(pami_context_t context, void *cookie, pami_result_t result) {
  OK(result);
  CHECK(has_pattern(transfer.memory, transfer.size, transfer.size));
  pami_send_immediate_t ack = message(transfer.partner, ACK, NULL, 0, NULL, 0);
  OK(PAMI_Send_immediate(context, &ack));
  withdraw(context);
}

static void on_offer(pami_context_t context, void *cookie, const void *header, size_t header_size,
                     const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  offer_t *offer = (offer_t *)header;
  CHECK(header_size == sizeof *offer && data != NULL && recv == NULL);
  transfer.partner = offer->waiting;
  expose(context, offer->size);
  pami_rget_simple_t get = {.rma = {.dest = origin, .bytes = offer->size, .done_fn = on_got},
                            .rdma = {{&transfer.region, 0}, {&offer->region, 0}}};
  OK(PAMI_Rget(context, &get));
}

static void on_ack(pami_context_t context, void *cookie, const void *header, size_t header_size,
                   const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  withdraw(context);
}

/* The offsets on which task 0 offers and waits, and task 1 fetches. */
static void rendezvous_between(size_t offering, size_t waiting, size_t fetching) {
  static const size_t sizes[] = {3 << 20, 1, 4096, 200000, 3 << 20};
  for (size_t offset = 0; offset < 2; offset++) {
    OK(set_handler(contexts[offset], OFFER, on_offer, NULL, no_hints()));
    OK(set_handler(contexts[offset], ACK, on_ack, NULL, no_hints()));
  }
  for (size_t i = 0; i < COUNT(sizes) && task < 2; i++) {
    if (task == 0) {
      expose(contexts[waiting], sizes[i]);
      for (size_t at = 0; at < sizes[i]; at++) transfer.memory[at] = pattern_at(sizes[i], at);
      offer_t offer = {.size = sizes[i], .waiting = endpoint(0, waiting)};
      memcpy(offer.region, transfer.region, sizeof offer.region);
      pami_send_immediate_t it =
          message(endpoint(1, fetching), OFFER, &offer, sizeof offer, NULL, 0);
      OK(PAMI_Send_immediate(contexts[offering], &it));
    }
    AWAIT(contexts[task == 0 ? waiting : fetching], transfer.finished > (int)i);
  }
}

static void rendezvous(void) { rendezvous_between(0, 0, 0); }
static void rendezvous_from_0_to_1(void) { rendezvous_between(0, 0, 1); }
/* The context that offers and serves the get is never advanced. */
static void rendezvous_on_an_idle_context(void) { rendezvous_between(1, 0, 1); }

static pthread_t main_thread;

static void on_note(pami_context_t context, void *cookie, const void *header, size_t header_size,
                    const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  int *count = cookie;
  CHECK(pthread_equal(pthread_self(), main_thread));
  CHECK(*(const int *)header == (*count)++ && has_pattern(data, 1, size));
}

/* More than flow control allows at once, over several dispatch ids. */
enum { FLOOD = 6000, IDS = 3 };
static int notes;

static void flood_task_1(void) {
  unsigned char *data = patterned(1, 800);
  main_thread = pthread_self();
  for (int id = 0; id < IDS; id++)
    OK(set_handler(contexts[0], NOTE + id, on_note, &notes, no_hints()));
  for (int i = 0; i < FLOOD && task == 0; i++) {
    pami_send_immediate_t it = message(1, NOTE + i % IDS, &i, sizeof i, data, 800);
    OK(PAMI_Send_immediate(contexts[0], &it));
  }
  free(data);
}

static void await_flood(void) {
  usleep(100000);
  CHECK(notes == 0);
  AWAIT(contexts[0], notes == FLOOD);
}

static void on_address(pami_context_t context, void *cookie, const void *header, size_t header_size,
                       const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  memcpy(cookie, header, header_size);
}

static void immediate_sends_get_out_alone(void) {
  static volatile int answered;
  flood_task_1();
  if (task == 0) {
    /* The address goes last, and the answer comes by a put. */
    volatile int *address = &answered;
    OK(set_handler(contexts[0], ACK, on_address, NULL, no_hints()));
    pami_send_immediate_t it = message(1, ACK, &address, sizeof address, NULL, 0);
    OK(PAMI_Send_immediate(contexts[0], &it));
    COMPUTE_UNTIL(answered);
  } else if (task == 1) {
    void *address = NULL;
    int one = 1, done = 0;
    OK(set_handler(contexts[0], ACK, on_address, &address, no_hints()));
    await_flood();
    AWAIT(contexts[0], address != NULL);
    pami_put_simple_t put = {.rma = {.dest = 0, .bytes = sizeof one, .cookie = &done},
                             .addr = {&one, address},
                             .put = {tick}};
    OK(PAMI_Put(contexts[0], &put));
    AWAIT(contexts[0], done);
  }
}

/* Most of them have to wait for room, on a context that is never advanced. */
static void queued_sends_get_out_alone(void) {
  static int numbers[FLOOD];
  unsigned char *data = patterned(1, 800);
  main_thread = pthread_self();
  for (size_t offset = 0; offset < 2; offset++)
    OK(set_handler(contexts[offset], NOTE, on_note, &notes, no_hints()));
  for (int i = 0; i < FLOOD && task == 0; i++) {
    numbers[i] = i;
    pami_send_t send = {message(1, NOTE, &numbers[i], sizeof i, data, 800)};
    OK(PAMI_Send(contexts[1], &send));
  }
  if (task == 1) await_flood();
}

static void destroy_flushes(void) {
  flood_task_1();
  if (task == 1) await_flood();
  OK(PAMI_Context_destroyv(contexts, 2));
  report();
  /* Past the library's own exit handler. */
  if (task == 0) _exit(0);
  exit(0);
}

static void exit_flushes(void) {
  flood_task_1();
  if (task == 1) await_flood();
  report();
  exit(0);
}

static void add_on_main_thread(void *target, void *source, size_t bytes, void *cookie) {
  CHECK(pthread_equal(pthread_self(), main_thread) && *(int *)cookie == 0);
  for (size_t i = 0; i < bytes; i++) ((char *)target)[i] += ((char *)source)[i];
}

static struct {
  unsigned char *memory;
  int computing, done;
} landing;

static void on_long(pami_context_t context, void *cookie, const void *header, size_t header_size,
                    const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  landing.memory = calloc(size, 1);
  *recv =
      (pami_recv_t){&landing.done,     tick, landing.memory, PAMI_TYPE_BYTE, 0, add_on_main_thread,
                    &landing.computing};
}

static void callbacks_wait_for_advance(void) {
  enum { SIZE = 8 << 20 };
  int sent = 0;
  main_thread = pthread_self();
  OK(set_handler(contexts[1], NOTE, on_long, NULL, no_hints()));
  if (task == 0) {
    pami_send_t send = {message(endpoint(1, 1), NOTE, NULL, 0, patterned(5, SIZE), SIZE),
                        {&sent, tick, NULL}};
    OK(PAMI_Send(contexts[1], &send));
    AWAIT(contexts[1], sent);
  } else if (task == 1) {
    AWAIT(contexts[1], landing.memory != NULL);
    int before = landing.done;
    landing.computing = 1;
    usleep(200000);
    landing.computing = 0;
    CHECK(landing.done == before);
    AWAIT(contexts[1], landing.done);
    CHECK(has_pattern(landing.memory, 5, SIZE));
  }
}

int main(int argc, char **argv) {
  static const test_case cases[] = {CASE(rendezvous),
                                    CASE(rendezvous_from_0_to_1),
                                    CASE(rendezvous_on_an_idle_context),
                                    CASE(immediate_sends_get_out_alone),
                                    CASE(queued_sends_get_out_alone),
                                    CASE(destroy_flushes),
                                    CASE(exit_flushes),
                                    CASE(callbacks_wait_for_advance)};
  return run_cases(argc, argv, cases, COUNT(cases));
}
