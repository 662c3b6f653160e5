/* Clients, contexts, queries, types and data functions, and what they refuse. */
#include <complex.h>

#include "common.h"

static void queries_answer(void) {
  pami_configuration_t all[PAMI_CLIENT_MEMORY_OPTIMIZE - PAMI_CLIENT_CLOCK_MHZ + 1];
  char host[256];
  for (size_t i = 0; i < COUNT(all); i++) all[i].name = PAMI_CLIENT_CLOCK_MHZ + i;
  OK(PAMI_Client_query(client, all, COUNT(all)));
#define VALUE(name) all[PAMI_CLIENT_##name - PAMI_CLIENT_CLOCK_MHZ].value
  CHECK(gethostname(host, sizeof host) == 0 && strcmp(host, VALUE(PROCESSOR_NAME).chararray) == 0);
  CHECK(VALUE(NUM_LOCAL_TASKS).intval == tasks && VALUE(LOCAL_TASKS).intarray[task] == task);
  CHECK(VALUE(MEM_SIZE).intval == (size_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) >> 20);
  CHECK(VALUE(MEMREGION_SIZE).intval <= sizeof(pami_memregion_t) &&
        VALUE(NUM_CONTEXTS).intval >= 2);
  double before = PAMI_Wtime(client), ticks = PAMI_Wtimebase(client), after = PAMI_Wtime(client);
  CHECK(before - 1e-6 <= ticks * VALUE(WTICK).doubleval &&
        ticks / VALUE(WTIMEBASE_MHZ).intval / 1e6 <= after + 1e-6);

  pami_configuration_t ids = {PAMI_CONTEXT_DISPATCH_ID_MAX}, unknown = {PAMI_ATTRIBUTE_NAME_EXT};
  OK(PAMI_Context_query(contexts[0], &ids, 1));
  CHECK(ids.value.intval >= 255);
  INVALID(PAMI_Client_query(client, &ids, 1));
  INVALID(PAMI_Client_query(client, &unknown, 1));
  INVALID(PAMI_Client_update(client, all, 1));
  INVALID(PAMI_Context_update(contexts[0], &ids, 1));

  pami_task_t of_task;
  size_t offset;
  OK(PAMI_Endpoint_query(endpoint(next, 1), &of_task, &offset));
  CHECK(of_task == next && offset == 1 && endpoint(next, 0) == next);
  pami_extension_t extension;
  CHECK(PAMI_Extension_open(client, "EXT_torus_network", &extension) == PAMI_UNIMPL);
}

static void on_message(pami_context_t context, void *cookie, const void *header, size_t header_size,
                       const void *data, size_t size, pami_endpoint_t origin, pami_recv_t *recv) {
  INVALID(PAMI_Context_advance(context, 1));
  INVALID(PAMI_Context_destroyv(&context, 1));
  *(int *)cookie += *(const int *)data;
}

static void send_number(pami_context_t context, int number) {
  pami_send_immediate_t it = message(next, 0, NULL, 0, &number, sizeof number);
  OK(PAMI_Send_immediate(context, &it));
}

static void clients_are_apart_and_contexts_come_again(void) {
  pami_client_t second;
  pami_context_t context;
  int first_sum = 0;
  INVALID(PAMI_Client_create(task == 0 ? "one" : "another", &second, NULL, 0));
  OK(PAMI_Client_create("second", &second, NULL, 0));
  OK(set_handler(contexts[0], 0, on_message, &first_sum, no_hints()));
  for (int round = 1; round <= 2; round++) {
    int sum = 0;
    OK(PAMI_Context_createv(second, NULL, 0, &context, 1));
    OK(set_handler(context, 0, on_message, &sum, no_hints()));
    send_number(context, 100);
    send_number(contexts[0], 1);
    AWAIT(context, sum == 100);
    AWAIT(contexts[0], first_sum == round);
    pami_xfer_t foreign = xfer_on(world, PAMI_XFER_BARRIER);
    INVALID(PAMI_Collective(context, &foreign));
    pami_context_t stale = context;
    if (round == 1)
      OK(PAMI_Context_destroyv(&context, 1));
    else
      OK(PAMI_Client_destroy(&second));
    INVALID(PAMI_Context_advance(stale, 1));
    barrier();
  }
}

static void null_and_made_up_arguments_are_invalid(void) {
  char text[200];
  pami_work_t work;
  pami_context_t more;
  pami_endpoint_t made;
  pami_geometry_t geometry = world;
  pami_memregion_t region;
  size_t size;
  void *handles[] = {NULL, text, world};
  for (size_t i = 0; i < COUNT(handles); i++) {
    INVALID(PAMI_Client_destroy(&handles[i]));
    INVALID(PAMI_Context_createv(handles[i], NULL, 0, &more, 1));
    INVALID(PAMI_Context_advancev(&handles[i], 1, 1));
    INVALID(PAMI_Context_lock(handles[i]));
    INVALID(PAMI_Fence_all(handles[i], NULL, NULL));
    INVALID(PAMI_Type_complete(handles[i], 1));
    INVALID(PAMI_Type_destroy(&handles[i]));
    INVALID(PAMI_Geometry_world(handles[i], &geometry));
  }
  pami_context_t c = contexts[0];
  INVALID(PAMI_Client_create(NULL, &more, NULL, 0));
  INVALID(PAMI_Client_create("name", NULL, NULL, 0));
  INVALID(PAMI_Client_destroy(NULL));
  INVALID(PAMI_Client_query(client, NULL, 1));
  INVALID(PAMI_Context_createv(client, NULL, 0, &more, 1));
  INVALID(PAMI_Context_destroyv(NULL, 1));
  INVALID(PAMI_Context_unlock(c));
  INVALID(PAMI_Context_post(c, &work, NULL, NULL));
  INVALID(PAMI_Endpoint_create(client, tasks, 0, &made));
  INVALID(PAMI_Endpoint_create(client, 0, 0, NULL));
  INVALID(PAMI_Fence_endpoint(c, NULL, NULL, PAMI_ENDPOINT_NULL));
  INVALID(PAMI_Fence_endpoint(c, NULL, NULL, tasks));
  INVALID(set_handler(c, 1, NULL, NULL, no_hints()));
  INVALID(set_handler(c, 1 << 20, on_message, NULL, no_hints()));
  INVALID(PAMI_Send(c, NULL));
  INVALID(PAMI_Send_typed(c, NULL));
  INVALID(PAMI_Put(c, NULL));
  INVALID(PAMI_Rget_typed(c, NULL));
  INVALID(PAMI_Rmw(c, NULL));
  INVALID(PAMI_Collective(c, NULL));
  INVALID(PAMI_Collective(c, &(pami_xfer_t){0}));
  INVALID(PAMI_Memregion_create(c, NULL, 8, &size, &region));
  INVALID(PAMI_Memregion_destroy(c, NULL));
  INVALID(PAMI_Geometry_destroy(client, &geometry, c, NULL, NULL));
  OK(set_handler(c, 1, on_message, NULL, no_hints()));
  pami_send_t sends[] = {{message(tasks, 1, NULL, 0, NULL, 0)},
                         {message(0, 1, NULL, 8, NULL, 0)},
                         {message(0, 1, NULL, 0, text, -1)},
                         {message(0, 1, NULL, 0, NULL, 8)}};
  for (size_t i = 0; i < COUNT(sends); i++) {
    INVALID(PAMI_Send(c, &sends[i]));
    INVALID(PAMI_Send_immediate(c, &sends[i].send));
  }
  size = PAMI_Error_text(text, sizeof text);
  CHECK(size == strlen(text) && strstr(text, "the data is null"));
  CHECK(PAMI_Error_text(text, 5) == 4 && strcmp(text, "PAMI") == 0);
}

static void types_follow_their_cursor(void) {
  pami_type_t type, copy;
  char memory[] = "abcdefghijklmnopqrstuvwxyz", packed[12] = "";
  void *image;
  size_t size;
  OK(PAMI_Type_create(&type));
  OK(PAMI_Type_add_simple(type, 2, 4, 2, -3));
  OK(PAMI_Type_add_simple(type, 5, 1, 0, 100));
  OK(PAMI_Type_add_typed(type, PAMI_TYPE_SIGNED_SHORT, 0, 1, 8));
  INVALID(PAMI_Type_serialize(type, &image, &size));
  INVALID(PAMI_Type_add_typed(type, type, 0, 1, 1));
  INVALID(PAMI_Type_complete(type, 0));
  INVALID(PAMI_Type_complete(type, 4));
  OK(PAMI_Type_complete(type, 2));
  INVALID(PAMI_Type_complete(type, 2));
  INVALID(PAMI_Type_add_simple(type, 1, 0, 1, 1));

  OK(PAMI_Type_serialize(type, &image, &size));
  char *bytes = memcpy(malloc(size), image, size);
  OK(PAMI_Type_destroy(&type));
  CHECK(type == PAMI_TYPE_NULL);
  for (size_t i = 0; i < size; i++) {
    bytes[i] ^= 4;
    INVALID(PAMI_Type_deserialize(&copy, bytes, size));
    bytes[i] ^= 4;
  }
  OK(PAMI_Type_deserialize(&copy, bytes, size));
  free(bytes);
  /* Blocks at 4, 1 and -1, every 7 bytes. */
  OK(PAMI_Type_transform_data(memory + 1, copy, 1, packed, PAMI_TYPE_BYTE, 0, 10, PAMI_DATA_COPY,
                              NULL));
  CHECK(strcmp(packed, "gcdabmnjkh") == 0);
  INVALID(
      PAMI_Type_transform_data(memory + 1, copy, 0, memory + 1, copy, 0, 6, PAMI_DATA_SUM, NULL));
}

/* target op source, on one element. */
#define EXPECT(TYPE, c_type, op, target, source, result)                                \
  do {                                                                                  \
    c_type into = target, from = source;                                                \
    OK(PAMI_Type_transform_data(&from, PAMI_TYPE_##TYPE, 0, &into, PAMI_TYPE_##TYPE, 0, \
                                sizeof into, PAMI_DATA_##op, NULL));                    \
    CHECK(into == (c_type)(result));                                                    \
  } while (0)
#define REAL(TYPE, c_type)                                   \
  EXPECT(TYPE, c_type, SUM, 6, -3, 3);                       \
  EXPECT(TYPE, c_type, PROD, 6, 3, 18);                      \
  EXPECT(TYPE, c_type, MAX, 6, -3, (c_type)-3 > 6 ? -3 : 6); \
  EXPECT(TYPE, c_type, MIN, 6, -3, (c_type)-3 > 6 ? 6 : -3); \
  EXPECT(TYPE, c_type, NOOP, 6, 3, 6)
#define LOGICAL(TYPE, c_type)          \
  EXPECT(TYPE, c_type, LAND, 6, 1, 1); \
  EXPECT(TYPE, c_type, LOR, 0, 2, 1);  \
  EXPECT(TYPE, c_type, LXOR, 6, 1, 0)
#define INTEGER(TYPE, c_type)          \
  REAL(TYPE, c_type);                  \
  LOGICAL(TYPE, c_type);               \
  EXPECT(TYPE, c_type, BAND, 6, 3, 2); \
  EXPECT(TYPE, c_type, BOR, 6, 3, 7);  \
  EXPECT(TYPE, c_type, BXOR, 6, 3, 5)
#define BOTH_SIGNS(TYPE, c_type)         \
  INTEGER(SIGNED_##TYPE, signed c_type); \
  INTEGER(UNSIGNED_##TYPE, unsigned c_type)
#define PAIR(TYPE, value_type, index_type)                                                       \
  for (int most = 0; most < 2; most++) {                                                         \
    struct {                                                                                     \
      value_type value;                                                                          \
      index_type index;                                                                          \
    } into[] = {{1, 5}, {1, 5}, {1, 5}}, from[] = {{-2, 7}, {2, 8}, {1, 4}};                     \
    OK(PAMI_Type_transform_data(from, PAMI_TYPE_LOC_##TYPE, 0, into, PAMI_TYPE_LOC_##TYPE, 0,    \
                                sizeof into, most ? PAMI_DATA_MAXLOC : PAMI_DATA_MINLOC, NULL)); \
    CHECK(into[most].value == from[most].value && into[most].index == 7 + most &&                \
          into[!most].index == 5 && into[2].index == 4);                                         \
  }

static void data_functions_compute(void) {
  INTEGER(BYTE, unsigned char);
  BOTH_SIGNS(CHAR, char);
  BOTH_SIGNS(SHORT, short);
  BOTH_SIGNS(INT, int);
  BOTH_SIGNS(LONG, long);
  BOTH_SIGNS(LONG_LONG, long long);
  LOGICAL(LOGICAL1, uint8_t);
  LOGICAL(LOGICAL2, uint16_t);
  LOGICAL(LOGICAL4, uint32_t);
  LOGICAL(LOGICAL8, uint64_t);
  REAL(FLOAT, float);
  REAL(DOUBLE, double);
  EXPECT(SINGLE_COMPLEX, float complex, PROD, 1 + 2 * I, 3 + 4 * I, -5 + 10 * I);
  EXPECT(DOUBLE_COMPLEX, double complex, SUM, 1 + 2 * I, 3 + 4 * I, 4 + 6 * I);
  PAIR(2INT, int, int)
  PAIR(2FLOAT, float, float) PAIR(2DOUBLE, double, double) PAIR(SHORT_INT, short, int)
      PAIR(FLOAT_INT, float, int) PAIR(DOUBLE_INT, double, int) PAIR(LONG_INT, long, int)
#ifdef __x86_64__
          REAL(LONG_DOUBLE, long double);
  EXPECT(LONG_DOUBLE, long double, SUM, 1, 0x1p-60L, 1 + 0x1p-60L);
  PAIR(LONGDOUBLE_INT, long double, int)
#endif
  double number = 1;
  INVALID(PAMI_Type_transform_data(&number, PAMI_TYPE_DOUBLE, 0, &number, PAMI_TYPE_DOUBLE, 0, 8,
                                   PAMI_DATA_BAND, NULL));
  INVALID(PAMI_Type_transform_data(&number, PAMI_TYPE_LOGICAL8, 0, &number, PAMI_TYPE_LOGICAL8, 0,
                                   8, PAMI_DATA_SUM, NULL));
}

int main(int argc, char **argv) {
  static const test_case cases[] = {CASE(queries_answer),
                                    CASE(clients_are_apart_and_contexts_come_again),
                                    CASE(null_and_made_up_arguments_are_invalid),
                                    CASE(types_follow_their_cursor), CASE(data_functions_compute)};
  return run_cases(argc, argv, cases, COUNT(cases));
}
