/* Puts, gets and rmw, by address and by region. */
#include "common.h"

/* Memory of this task's and of the next one's, as either kind of access names it. */
typedef struct {
  void *address;
  pami_memregion_t region;
} window_t;

static window_t ours, theirs;

static void open_window(void *memory, size_t size) {
  size_t granted;
  ours.address = memory;
  /* Made on one context, and used on the other too. */
  OK(PAMI_Memregion_create(contexts[1], memory, size, &granted, &ours.region));
  CHECK(granted == size);
  from_next(&ours, &theirs, sizeof ours);
}

static void close_window(void) {
  barrier();
  OK(PAMI_Memregion_destroy(contexts[0], &ours.region));
}

enum { PUT = 1, BY_REGION = 2 };

/* Moves bytes and waits until they have landed. Without types it takes the simple forms. */
static void move(int how, size_t local, pami_type_t local_type, size_t remote,
                 pami_type_t remote_type, size_t bytes) {
  int done = 0;
  pami_memregion_t copy;
  memcpy(copy, ours.region, sizeof copy);
  pami_rma_t rma = {
      .dest = endpoint(next, bytes % 2), .bytes = bytes, .cookie = &done, .done_fn = tick};
  pami_rma_addr_t addr = {(char *)ours.address + local, (char *)theirs.address + remote};
  pami_rdma_t rdma = {{&copy, local}, {&theirs.region, remote}};
  pami_rma_typed_t types = {local_type, remote_type};
  pami_context_t c = contexts[0];
  switch (how + (local_type ? 4 : 0)) {
    case 0:
      OK(PAMI_Get(c, &(pami_get_simple_t){rma, addr}));
      break;
    case 1:
      OK(PAMI_Put(c, &(pami_put_simple_t){rma, addr, {tick}}));
      break;
    case 2:
      OK(PAMI_Rget(c, &(pami_rget_simple_t){rma, rdma}));
      break;
    case 3:
      OK(PAMI_Rput(c, &(pami_rput_simple_t){rma, rdma, {tick}}));
      break;
    case 4:
      OK(PAMI_Get_typed(c, &(pami_get_typed_t){rma, addr, types}));
      break;
    case 5:
      OK(PAMI_Put_typed(c, &(pami_put_typed_t){rma, addr, types, {tick}}));
      break;
    case 6:
      OK(PAMI_Rget_typed(c, &(pami_rget_typed_t){rma, rdma, types}));
      break;
    case 7:
      OK(PAMI_Rput_typed(c, &(pami_rput_typed_t){rma, rdma, types, {tick}}));
      break;
  }
  AWAIT(c, done == 1 + (how & PUT));
}

static void every_form_moves_its_bytes(void) {
  enum { HALF = 1 << 20 };
  static const size_t sizes[] = {1, 1000, 300001};
  pami_type_t sparse = strided(3, 1, 5), wide = strided(7, 1, 8);
  unsigned char *memory = patterned(task, 2 * HALF), *model = malloc(HALF), *into = memory + HALF;
  open_window(memory, 2 * HALF);
  for (int how = 0; how < 8; how++)
    for (size_t s = 0; s < COUNT(sizes); s++) {
      int put = how & PUT, typed = how / 4;
      memset(into, 0, HALF);
      memset(model, 0, HALF);
      for (size_t i = 0; i < sizes[s]; i++)
        model[5 + (typed ? i / 7 * 8 + i % 7 : i)] =
            pattern_at(put ? previous : next, 3 + (typed ? i / 3 * 5 + i % 3 : i));
      barrier();
      pami_type_t from = typed ? sparse : NULL, to = typed ? wide : NULL;
      if (put)
        move(how % 4, 3, from, HALF + 5, to, sizes[s]);
      else
        move(how % 4, HALF + 5, to, 3, from, sizes[s]);
      barrier();
      CHECK(memcmp(into, model, HALF) == 0 && has_pattern(memory, task, HALF));
    }
  close_window();
}

/* Four gets between two tasks through a simple and a compound type, against a model of both
 * buffers. With a stride of 32 the compound's copies overlap, and with 40 they do not. */
static void four_typed_gets(size_t stride, int distinct, int how) {
  enum { SLOTS = 2048, MOVED = 320, D = sizeof(double) };
  static const size_t lengths[] = {1, 2, 3, 5, 6, 7, 8}, strides[] = {2, 3, 4, 6, 7, 8, 10};
  static double memory[SLOTS], model[2][SLOTS];
  const double E = 2.718281828459045, PI = 3.141592653589793;
  size_t plain_at[MOVED], simple_at[MOVED], compound_at[MOVED], filled = 0;
  pami_type_t sub, compound, simple = strided(8 * D, 40, 9 * D);
  OK(PAMI_Type_create(&sub));
  for (size_t i = 0; i < COUNT(lengths); i++)
    OK(PAMI_Type_add_simple(sub, lengths[i] * D, 0, 1, strides[i] * D));
  OK(PAMI_Type_complete(sub, D));
  OK(PAMI_Type_create(&compound));
  OK(PAMI_Type_add_typed(compound, sub, 0, 10, stride * D));
  OK(PAMI_Type_complete(compound, D));
  OK(PAMI_Type_destroy(&sub));
  pami_configuration_t facts[] = {{PAMI_TYPE_DATA_SIZE}, {PAMI_TYPE_DATA_EXTENT}};
  OK(PAMI_Type_query(compound, facts, 2));
  CHECK(facts[0].value.intval == MOVED * D && facts[1].value.intval == 10 * stride * D);

  for (size_t i = 0; i < MOVED; i++) plain_at[i] = i, simple_at[i] = i / 8 * 9 + i % 8;
  for (size_t copy = 0; copy < 10; copy++)
    for (size_t block = 0, at = copy * stride; block < COUNT(lengths); at += strides[block++])
      for (size_t i = 0; i < lengths[block]; i++) compound_at[filled++] = at + i;
  for (size_t t = 0; t < 2; t++)
    for (size_t i = 0; i < SLOTS; i++)
      model[t][i] = distinct ? t * SLOTS + i : t == 1 && i < MOVED ? PI : E;
  memcpy(memory, model[task], sizeof memory);
  open_window(memory, sizeof memory);

  struct {
    pami_type_t type;
    size_t *at, base;
  } places[] = {{PAMI_TYPE_DOUBLE, plain_at, 0},
                {PAMI_TYPE_DOUBLE, plain_at, 0},
                {simple, simple_at, 512},
                {compound, compound_at, 512},
                {PAMI_TYPE_DOUBLE, plain_at, 1024}},
    *from = places, *to = places + 1;
  for (size_t step = 0; step < 4; step++, from++, to++) {
    size_t getter = step % 2;
    if (task == getter) move(how, to->base * D, to->type, from->base * D, from->type, MOVED * D);
    for (size_t i = 0; i < MOVED; i++)
      model[getter][to->base + to->at[i]] = model[1 - getter][from->base + from->at[i]];
    barrier();
    CHECK(memcmp(memory, model[task], sizeof memory) == 0);
    barrier();
  }
  size_t count = 0;
  for (size_t i = 0; i < SLOTS; i++) count += memory[i] == PI;
  CHECK(distinct || count == (task == 0 ? 604 : 960));
  count = 0;
  for (size_t i = 0; i < MOVED; i++) count += memory[1024 + i] != memory[i];
  CHECK(task == 0 || count == (distinct && stride == 32 ? 36 : 0));
  close_window();
}

static void typed_gets_with_overlap(void) {
  CHECK(tasks == 2);
  four_typed_gets(32, 0, BY_REGION);
  four_typed_gets(32, 1, BY_REGION);
  four_typed_gets(32, 0, 0);
}

static void typed_gets_with_stride_40(void) {
  four_typed_gets(40, 1, BY_REGION);
  four_typed_gets(40, 1, 0);
}

static void every_rmw_on_every_type(void) {
  const pami_type_t types[] = {PAMI_TYPE_SIGNED_INT,       PAMI_TYPE_UNSIGNED_INT,
                               PAMI_TYPE_SIGNED_LONG,      PAMI_TYPE_UNSIGNED_LONG,
                               PAMI_TYPE_SIGNED_LONG_LONG, PAMI_TYPE_UNSIGNED_LONG_LONG};
  uint64_t word = 0x1122334455667788, model = word, value = 0x9e3779b97f4a7c15;
  open_window(&word, sizeof word);
  for (size_t t = 0; t < COUNT(types); t++)
    for (int op = PAMI_ATOMIC_FETCH; op <= PAMI_ATOMIC_FETCH_COMPARE_XOR;
         op += op == PAMI_ATOMIC_FETCH ? 3 : 1)
      for (int holds = 0; holds < 2; holds++) {
        uint64_t mask = t < 2 ? 0xffffffff : ~0ull, old = 0, test = model + !holds;
        int done = 0;
        value = value * 6364136223846793005 + 1442695040888963407;
        pami_rmw_t rmw = {.dest = next,
                          .cookie = &done,
                          .done_fn = tick,
                          .local = &old,
                          .remote = theirs.address,
                          .value = &value,
                          .test = &test,
                          .operation = op,
                          .type = types[t]};
        OK(PAMI_Rmw(contexts[0], &rmw));
        AWAIT(contexts[0], done);
        CHECK(old == (op & PAMI_ATOMIC_FETCH ? model & mask : 0));
        uint64_t results[] = {model,         value,         model + value,
                              model | value, model & value, model ^ value};
        if (holds || !(op & PAMI_ATOMIC_COMPARE))
          model = (model & ~mask) | (results[op / 4] & mask);
      }
  close_window();
  CHECK(word == model);
}

static void fences_cover_accesses_without_events(void) {
  enum { ACCESSES = 5000 };
  static long words[2 * ACCESSES + 1], got[ACCESSES], one = 1;
  int fenced = 0;
  for (int i = 0; i < ACCESSES; i++) words[i] = i + 1;
  open_window(words, sizeof words);
  long *remote = theirs.address;
  for (int i = 0; i < ACCESSES; i++) {
    pami_rma_t rma = {.dest = next, .bytes = sizeof(long)};
    OK(PAMI_Rput(contexts[0],
                 &(pami_rput_simple_t){rma,
                                       {{&ours.region, i * sizeof(long)},
                                        {&theirs.region, (ACCESSES + i) * sizeof(long)}}}));
    OK(PAMI_Get(contexts[0], &(pami_get_simple_t){rma, {got + i, remote + i}}));
    OK(PAMI_Rmw(contexts[0], &(pami_rmw_t){.dest = next,
                                           .remote = remote + 2 * ACCESSES,
                                           .value = &one,
                                           .operation = PAMI_ATOMIC_ADD,
                                           .type = PAMI_TYPE_SIGNED_LONG}));
  }
  OK(PAMI_Fence_all(contexts[0], tick, &fenced));
  AWAIT(contexts[0], fenced);
  CHECK(memcmp(got, words, sizeof got) == 0);
  close_window();
  CHECK(memcmp(words + ACCESSES, words, sizeof got) == 0 && words[2 * ACCESSES] == ACCESSES);
}

static void keep_result(pami_context_t context, void *cookie, pami_result_t result) {
  *(int *)cookie = result;
}

static void bad_accesses_are_refused(void) {
  static long words[8];
  pami_memregion_t rubbish = {1, 2, 3};
  open_window(words, sizeof words);
  pami_rget_simple_t good = {{.dest = next, .bytes = 8}, {{&ours.region, 0}, {&theirs.region, 0}}},
                     bad[7];
  for (size_t i = 0; i < COUNT(bad); i++) bad[i] = good;
  bad[0].rma.bytes = 0;
  bad[1].rdma.local.offset = bad[2].rdma.remote.offset = sizeof words - 7;
  bad[3].rdma.local.mr = &theirs.region;
  bad[4].rdma.remote.mr = &rubbish;
  bad[5].rdma.remote.mr = NULL;
  bad[6].rma.dest = tasks;
  for (size_t i = 0; i < COUNT(bad); i++) INVALID(PAMI_Rget(contexts[0], &bad[i]));
  INVALID(PAMI_Get(contexts[0], &(pami_get_simple_t){good.rma, {words, NULL}}));
  pami_rmw_t rmw = {.dest = next,
                    .remote = theirs.address,
                    .value = words,
                    .test = words,
                    .operation = PAMI_ATOMIC_ADD,
                    .type = PAMI_TYPE_DOUBLE};
  INVALID(PAMI_Rmw(contexts[0], &rmw));
  rmw.type = PAMI_TYPE_SIGNED_LONG, rmw.operation = PAMI_ATOMIC_COMPARE;
  INVALID(PAMI_Rmw(contexts[0], &rmw));

  /* Regions on the same memory are independent. */
  pami_memregion_t second;
  size_t granted;
  OK(PAMI_Memregion_create(contexts[0], words, sizeof words, &granted, &second));
  close_window();
  barrier();
  INVALID(PAMI_Memregion_destroy(contexts[0], &ours.region));
  int result = -1;
  good.rdma.local.mr = &second, good.rma.done_fn = keep_result, good.rma.cookie = &result;
  pami_result_t started = PAMI_Rget(contexts[0], &good);
  AWAIT(contexts[0], started != PAMI_SUCCESS || result != -1);
  CHECK(started == PAMI_INVAL || result == PAMI_INVAL);
}

int main(int argc, char **argv) {
  static const test_case cases[] = {CASE(every_form_moves_its_bytes),
                                    CASE(typed_gets_with_overlap),
                                    CASE(typed_gets_with_stride_40),
                                    CASE(every_rmw_on_every_type),
                                    CASE(fences_cover_accesses_without_events),
                                    CASE(bad_accesses_are_refused)};
  return run_cases(argc, argv, cases, COUNT(cases));
}
