/* Dispatch, the three sends, and fences. Each task sends to the next. */
#include "common.h"

/* What a handler has seen, and where it puts a deferred payload. */
typedef struct {
  int immediate, deferred, landed;
  size_t header_size, size;
  pami_recv_t recv;
} inbox_t;

static void on_message(pami_context_t context, void *cookie, const void *header, size_t header_size,
                       const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  inbox_t *inbox = cookie;
  CHECK(context == contexts[0] && (origin == previous || origin == task));
  CHECK(header_size == inbox->header_size && has_pattern(header, header_size, header_size));
  CHECK(size == inbox->size && (data == NULL) != (recv == NULL));
  if (data) {
    memcpy(inbox->recv.addr, data, size);
    inbox->immediate++;
    inbox->landed++;
    return;
  }
  CHECK(recv->type == PAMI_TYPE_BYTE && !recv->local_fn && !recv->offset && !recv->data_fn);
  *recv = inbox->recv;
  recv->cookie = &inbox->landed;
  recv->local_fn = tick;
  inbox->deferred++;
}

static inbox_t inbox;

static void expect(size_t id, size_t header_size, size_t size, void *into,
                   pami_dispatch_hint_t hints) {
  inbox = (inbox_t){
      .header_size = header_size, .size = size, .recv = {.addr = into, .type = PAMI_TYPE_BYTE}};
  OK(set_handler(contexts[0], id, on_message, &inbox, hints));
  barrier();
}

static void local_then_remote(pami_context_t context, void *cookie, pami_result_t result) {
  CHECK(*(int *)cookie == 1);
  tick(context, cookie, result);
}

/* Says whether the delivery was immediate. */
static int exchange(size_t dest, size_t header_size, size_t size, pami_dispatch_hint_t hints) {
  unsigned char *header = patterned(header_size, header_size), *data = patterned(task, size),
                *into = calloc(size + 1, 1);
  int events = 0;
  expect(0, header_size, size, into, hints);
  pami_send_t send = {message(dest, 0, header, header_size, data, size),
                      {&events, tick, local_then_remote}};
  OK(PAMI_Send(contexts[0], &send));
  AWAIT(contexts[0], events == 2 && inbox.landed == 1);
  CHECK(has_pattern(into, dest == task ? task : previous, size) && into[size] == 0);
  free(header), free(data), free(into);
  return inbox.immediate;
}

static void delivery_depends_on_size(void) {
  pami_configuration_t limits[] = {{PAMI_DISPATCH_RECV_IMMEDIATE_MAX},
                                   {PAMI_DISPATCH_SEND_IMMEDIATE_MAX}};
  OK(PAMI_Dispatch_query(contexts[0], 0, limits, 2));
  size_t max = limits[0].value.intval;
  CHECK(limits[1].value.intval <= max && limits[1].value.intval >= 128);
  size_t headers[] = {0, 8, max, max + 1, 20 * max},
         sizes[] = {0, 1, max - 8, max - 7, 70000, 2 << 20};
  for (size_t h = 0; h < COUNT(headers); h++)
    for (size_t s = 0; s < COUNT(sizes); s++)
      CHECK(exchange((h + s) % 3 ? next : task, headers[h], sizes[s], no_hints()) ==
            (headers[h] + sizes[s] <= max));
}

static void hints_are_binding(void) {
  static char bytes[8192];
  pami_dispatch_hint_t deferred = {.recv_immediate = PAMI_HINT_DISABLE,
                                   .consistency = PAMI_HINT_ENABLE,
                                   .use_rdma = PAMI_HINT_ENABLE};
  CHECK(!exchange(next, 0, 0, deferred) && !exchange(next, 4, 16, deferred));

  pami_send_t send = {message(next, 1, bytes, 8, bytes, sizeof bytes)};
  OK(set_handler(contexts[0], 1, on_message, NULL,
                 (pami_dispatch_hint_t){.recv_immediate = PAMI_HINT_ENABLE}));
  INVALID(PAMI_Send(contexts[0], &send));
  INVALID(PAMI_Send_immediate(contexts[0], &send.send));
  send.send = message(next, 1, bytes, sizeof bytes, NULL, 0);
  OK(set_handler(contexts[0], 1, on_message, NULL,
                 (pami_dispatch_hint_t){.long_header = PAMI_HINT_DISABLE}));
  INVALID(PAMI_Send(contexts[0], &send));

  pami_dispatch_hint_t impossible[] = {
      {.remote_async_progress = PAMI_HINT_ENABLE},
      {.buffer_registered = PAMI_HINT_ENABLE, .use_rdma = PAMI_HINT_DISABLE},
      {.consistency = PAMI_HINT_INVALID}};
  for (size_t i = 0; i < COUNT(impossible); i++)
    CHECK(set_handler(contexts[0], 2, on_message, NULL, impossible[i]) != PAMI_SUCCESS);
  send.send = message(next, 2, NULL, 0, NULL, 0);
  INVALID(PAMI_Send(contexts[0], &send));
  INVALID(PAMI_Send_immediate(contexts[0], &send.send));

  int required = set_handler(contexts[0], 3, on_message, NULL,
                             (pami_dispatch_hint_t){.use_shmem = PAMI_HINT_ENABLE}) == PAMI_SUCCESS;
  int forbidden =
      set_handler(contexts[0], 3, on_message, NULL,
                  (pami_dispatch_hint_t){.use_shmem = PAMI_HINT_DISABLE}) == PAMI_SUCCESS;
  const char *backend = getenv("TRANSPORT_BACKEND");
  CHECK(required != forbidden && (!backend || !strstr(backend, "shm") || required));
}

static void types_and_functions_apply(void) {
  pami_type_t holes = alternate(PAMI_TYPE_SIGNED_INT, sizeof(int));
  for (int round = 0; round < 4; round++) {
    int count = round % 2 ? 100000 : 10, ignored = round / 2, sent = 0;
    int *data = malloc((2 * count + 4) * sizeof(int)),
        *into = malloc((2 * count + 8) * sizeof(int));
    for (int i = 0; i < 2 * count + 4; i++) data[i] = i;
    for (int i = 0; i < 2 * count + 8; i++) into[i] = 1000;
    pami_dispatch_hint_t hints = {
        .recv_immediate = PAMI_HINT_DISABLE, .recv_contiguous = ignored, .recv_copy = ignored};
    expect(0, 0, count * sizeof(int), into, hints);
    inbox.recv = (pami_recv_t){
        .addr = into, .type = holes, .offset = 3 * sizeof(int), .data_fn = PAMI_DATA_SUM};
    barrier();
    pami_send_typed_t send = {message(next, 0, NULL, 0, data, count * sizeof(int)),
                              {&sent, tick},
                              {holes, 2 * sizeof(int), PAMI_DATA_COPY}};
    OK(PAMI_Send_typed(contexts[0], &send));
    AWAIT(contexts[0], sent && inbox.landed);
    for (int i = 0; i < 2 * count + 8; i++) {
      if (ignored)
        CHECK(into[i] == (i < count ? 2 * i + 4 : 1000));
      else
        CHECK(into[i] == 1000 + (i % 2 == 0 && i >= 6 && i < 2 * count + 6 ? i - 2 : 0));
    }
    free(data), free(into);
  }
  OK(PAMI_Type_destroy(&holes));
}

static void early_messages_are_kept(void) {
  enum { LATE = 200, LONG_HEADER = 3000 };
  char into[16];
  int local = 0, remote = 0, fenced = 0;
  unsigned char *header = patterned(LONG_HEADER, LONG_HEADER), *data = patterned(9, sizeof into);
  inbox_t late = {.header_size = LONG_HEADER, .size = sizeof into, .recv = {.addr = into}};
  if (task == 0) {
    OK(set_handler(contexts[0], LATE, on_message, NULL, no_hints()));
    pami_send_t send = {message(1, LATE, header, late.header_size, data, sizeof into),
                        {&local, tick, tick}};
    OK(PAMI_Send(contexts[0], &send));
    send.events = (pami_send_event_t){&remote, NULL, tick};
    OK(PAMI_Send(contexts[0], &send));
    OK(PAMI_Fence_endpoint(contexts[0], tick, &fenced, 1));
    AWAIT(contexts[0], local);
  }
  /* Other messages pass them. */
  exchange(next, 8, 8, no_hints());
  CHECK(local == (task == 0) && !remote && !fenced);
  barrier();
  if (task == 0) AWAIT(contexts[0], local == 2 && remote && fenced);
  if (task == 1) OK(set_handler(contexts[0], LATE, on_message, &late, no_hints()));
  if (task == 1) AWAIT(contexts[0], late.landed == 2);
  CHECK(task != 1 || has_pattern(into, 9, sizeof into));
}

static struct {
  int handled, landed;
  char bin[300000];
} stream;

static void on_numbered(pami_context_t context, void *cookie, const void *header,
                        size_t header_size, const void *data, size_t size, pami_endpoint_t origin,
                        pami_recv_t *recv) {
  CHECK(*(const int *)header == stream.handled++);
  if (data)
    stream.landed++;
  else
    *recv = (pami_recv_t){&stream.landed, tick, stream.bin};
}

/* The target's own count, read past its handlers. */
static int landed_at_next(int *address) {
  int count = -1, done = 0;
  pami_get_simple_t get = {
      {.dest = endpoint(next, 1), .bytes = sizeof count, .cookie = &done, .done_fn = tick},
      {&count, address}};
  OK(PAMI_Get(contexts[1], &get));
  AWAIT(contexts[1], done);
  return count;
}

static void a_flood_keeps_its_order_and_fences_cover_it(void) {
  enum { MESSAGES = 1500 };
  static char data[sizeof stream.bin];
  static int numbers[2 * MESSAGES];
  int *ours = &stream.landed, *theirs, sent = 0, expected = 0;
  for (int id = 5; id < 7; id++) OK(set_handler(contexts[0], id, on_numbered, NULL, no_hints()));
  from_next(&ours, &theirs, sizeof ours);
  for (int round = 0, i = 0; round < 2; round++) {
    int fenced = 0;
    if (round == 0) OK(PAMI_Fence_begin(contexts[0]));
    for (; i < (round + 1) * MESSAGES; i++) {
      numbers[i] = i;
      size_t size = i % 100 == 99 ? sizeof data : 6000;
      pami_send_t send = {message(next, 5 + i % 2, &numbers[i], sizeof(int), data, size),
                          {&sent, i % 3 ? tick : NULL}};
      if (round == 1 && i % 500 == 250) {
        send.send.data.iov_len = 8;
        OK(PAMI_Send_immediate(contexts[0], &send.send));
      } else {
        OK(PAMI_Send(contexts[0], &send));
        expected += i % 3 != 0;
      }
    }
    /* The second of two has nothing new to cover, and still waits. */
    OK(PAMI_Fence_endpoint(contexts[0], NULL, NULL, next));
    OK(round ? PAMI_Fence_all(contexts[0], tick, &fenced)
             : PAMI_Fence_endpoint(contexts[0], tick, &fenced, next));
    if (round == 0) OK(PAMI_Fence_end(contexts[0]));
    AWAIT(contexts[0], fenced);
    CHECK(sent == expected && landed_at_next(theirs) == i);
  }
}

static void an_immediate_send_may_be_busy(void) {
  static char data[512];
  pami_result_t result;
  int count = 0;
  stream.handled = 0;
  OK(set_handler(contexts[1], 5, on_numbered, NULL,
                 (pami_dispatch_hint_t){.queue_immediate = PAMI_HINT_DISABLE}));
  barrier();
  do {
    pami_send_immediate_t it =
        message(endpoint(task, 1), 5, &count, sizeof count, data, sizeof data);
    result = PAMI_Send_immediate(contexts[1], &it);
  } while (result == PAMI_SUCCESS && ++count < 1000000);
  CHECK(result == PAMI_EAGAIN && count > 0);
  AWAIT(contexts[1], stream.handled == count);
}

int main(int argc, char **argv) {
  static const test_case cases[] = {CASE(delivery_depends_on_size),
                                    CASE(hints_are_binding),
                                    CASE(types_and_functions_apply),
                                    CASE(early_messages_are_kept),
                                    CASE(a_flood_keeps_its_order_and_fences_cover_it),
                                    CASE(an_immediate_send_may_be_busy)};
  return run_cases(argc, argv, cases, COUNT(cases));
}
