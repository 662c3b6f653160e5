/* What the test programs share. Each runs the cases that its arguments name, or else all. */
#ifndef COMMON_H
#define COMMON_H

#include <pami.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == PAMI_SUCCESS)
#define INVALID(call) CHECK((call) == PAMI_INVAL)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CASE(name) \
  { #name, name }

static pami_client_t client;
static pami_context_t contexts[2];
static pami_geometry_t world;
static size_t task, tasks, next, previous;
static const char *running = "start";

static inline void fail(const char *file, int line, const char *what) {
  char text[400];
  PAMI_Error_text(text, sizeof text);
  fprintf(stderr, "task %zu in %s, %s:%d: %s\n  last error: %s\n", task, running, file, line, what,
          text);
  _exit(1);
}

static inline size_t client_value(pami_client_t of, pami_attribute_name_t name) {
  pami_configuration_t entry;
  entry.name = name;
  OK(PAMI_Client_query(of, &entry, 1));
  return entry.value.intval;
}

static inline pami_endpoint_t endpoint(size_t of_task, size_t offset) {
  pami_endpoint_t made;
  OK(PAMI_Endpoint_create(client, (pami_task_t)of_task, offset, &made));
  return made;
}

/* An event that adds one to the int at its cookie. */
static inline void tick(pami_context_t context, void *cookie, pami_result_t result) {
  CHECK(context != PAMI_CONTEXT_NULL);
  OK(result);
  ++*(int *)cookie;
}

/* Advances just one context, as real programs do. */
#define AWAIT(context, condition)              \
  do {                                         \
    double deadline = PAMI_Wtime(client) + 60; \
    while (!(condition)) {                     \
      OK(PAMI_Context_advance(context, 1));    \
      CHECK(PAMI_Wtime(client) < deadline);    \
    }                                          \
  } while (0)

/* Waits without a call of PAMI's that could make progress. */
#define COMPUTE_UNTIL(condition)               \
  do {                                         \
    double deadline = PAMI_Wtime(client) + 60; \
    while (!(condition)) {                     \
      usleep(200);                             \
      CHECK(PAMI_Wtime(client) < deadline);    \
    }                                          \
  } while (0)

static inline pami_xfer_t xfer_on(pami_geometry_t geometry, pami_xfer_type_t type) {
  pami_xfer_t xfer;
  memset(&xfer, 0, sizeof xfer);
  OK(PAMI_Geometry_algorithms_query(geometry, type, &xfer.algorithm, NULL, 1, NULL, NULL, 0));
  return xfer;
}

static inline void run_on(pami_context_t context, pami_xfer_t xfer) {
  int done = 0;
  xfer.cb_done = tick;
  xfer.cookie = &done;
  OK(PAMI_Collective(context, &xfer));
  AWAIT(context, done == 1);
}

static inline void barrier(void) { run_on(contexts[0], xfer_on(world, PAMI_XFER_BARRIER)); }

/* Gives every task's bytes to the one before it. */
static inline void from_next(const void *ours, void *theirs, size_t bytes) {
  char *all = (char *)malloc(tasks * bytes);
  pami_xfer_t xfer = xfer_on(world, PAMI_XFER_ALLGATHER);
  pami_allgather_t gather = {(char *)ours, PAMI_TYPE_BYTE, bytes, all, PAMI_TYPE_BYTE, bytes};
  xfer.cmd.xfer_allgather = gather;
  run_on(contexts[0], xfer);
  memcpy(theirs, all + next * bytes, bytes);
  free(all);
}

static inline pami_dispatch_hint_t no_hints(void) {
  pami_dispatch_hint_t hints;
  memset(&hints, 0, sizeof hints);
  return hints;
}

static inline pami_result_t set_handler(pami_context_t context, size_t id,
                                        pami_dispatch_p2p_function handler, void *cookie,
                                        pami_dispatch_hint_t hints) {
  pami_dispatch_callback_function function;
  function.p2p = handler;
  return PAMI_Dispatch_set(context, id, function, cookie, hints);
}

/* Its hints hold rubbish, as they do in real programs. */
static inline pami_send_immediate_t message(pami_endpoint_t dest, size_t id, const void *header,
                                            size_t header_size, const void *data, size_t size) {
  pami_send_immediate_t it;
  memset(&it, 0xff, sizeof it);
  it.header.iov_base = (void *)header;
  it.header.iov_len = header_size;
  it.data.iov_base = (void *)data;
  it.data.iov_len = size;
  it.dispatch = id;
  it.dest = dest;
  return it;
}

static inline unsigned char pattern_at(size_t seed, size_t i) {
  return (unsigned char)(seed * 89 + i * 7 + i / 251);
}

static inline unsigned char *patterned(size_t seed, size_t size) {
  unsigned char *bytes = (unsigned char *)malloc(size + 1);
  for (size_t i = 0; i < size; i++) bytes[i] = pattern_at(seed, i);
  return bytes;
}

static inline int has_pattern(const void *bytes, size_t seed, size_t size) {
  for (size_t i = 0; i < size; i++)
    if (((const unsigned char *)bytes)[i] != pattern_at(seed, i)) return 0;
  return 1;
}

/* `count` blocks, one every `stride` bytes. */
static inline pami_type_t strided(size_t block, size_t count, size_t stride) {
  pami_type_t type;
  OK(PAMI_Type_create(&type));
  OK(PAMI_Type_add_simple(type, block, 0, count, stride));
  OK(PAMI_Type_complete(type, 1));
  return type;
}

/* Every second element of a predefined type. */
static inline pami_type_t alternate(pami_type_t element, size_t size) {
  pami_type_t type;
  OK(PAMI_Type_create(&type));
  OK(PAMI_Type_add_typed(type, element, 0, 1, 2 * size));
  OK(PAMI_Type_complete(type, size));
  return type;
}

/* Sends nothing on the contexts, so their connections are cold. */
static inline void start(void) {
  OK(PAMI_Client_create("test", &client, NULL, 0));
  OK(PAMI_Context_createv(client, NULL, 0, contexts, 2));
  OK(PAMI_Geometry_world(client, &world));
  task = client_value(client, PAMI_CLIENT_TASK_ID);
  tasks = client_value(client, PAMI_CLIENT_NUM_TASKS);
  next = (task + 1) % tasks;
  previous = (task + tasks - 1) % tasks;
}

static inline void report(void) {
  printf("task %zu of %zu passed\n", task, tasks);
  fflush(stdout);
}

typedef struct {
  const char *name;
  void (*run)(void);
} test_case;

static inline int run_cases(int argc, char **argv, const test_case *cases, size_t count) {
  size_t ran = 0;
  start();
  for (size_t i = 0; i < count; i++) {
    int wanted = argc == 1;
    for (int arg = 1; arg < argc; arg++) wanted |= strcmp(argv[arg], cases[i].name) == 0;
    if (!wanted) continue;
    running = cases[i].name;
    cases[i].run();
    barrier();
    ran++;
  }
  running = "end";
  CHECK(ran == (argc == 1 ? count : (size_t)argc - 1));
  OK(PAMI_Context_destroyv(contexts, 2));
  OK(PAMI_Client_destroy(&client));
  CHECK(contexts[1] == PAMI_CONTEXT_NULL && client == PAMI_CLIENT_NULL);
  report();
  return 0;
}

#endif
