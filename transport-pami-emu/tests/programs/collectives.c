/* Every collective against a model, on geometries of every kind. */
#include <pthread.h>

#include "common.h"

enum { MOST = 16, GAP = -7 };
typedef enum { APART, ALIASED, IN_PLACE } placing_t;

/* One endpoint's view of a geometry. */
typedef struct {
  pami_geometry_t geometry;
  pami_context_t context;
  size_t rank, size;
  pami_endpoint_t members[MOST];
} seat_t;

/* The parts of one side of a collective, as both kinds of v form take them. */
typedef struct {
  size_t counts[MOST], displacements[MOST];
  int counts_int[MOST], displacements_int[MOST];
} lists_t;

static int value(size_t from, size_t to, size_t i) { return from * 100003 + to * 1009 + i; }

static void set_part(lists_t *lists, size_t member, size_t count, size_t displacement) {
  lists->counts_int[member] = lists->counts[member] = count;
  lists->displacements_int[member] = lists->displacements[member] = displacement;
}

/* The collectives that only move data. Either side may have holes. */
static void movement(const seat_t *seat, pami_xfer_type_t kind, size_t n, size_t send_step,
                     size_t recv_step, placing_t placing) {
  int gathers = kind >= PAMI_XFER_GATHER && kind <= PAMI_XFER_GATHERV_INT,
      scatters = kind >= PAMI_XFER_SCATTER && kind <= PAMI_XFER_SCATTERV_INT;
  int all_to_all = kind >= PAMI_XFER_ALLTOALL, personal = scatters || all_to_all;
  int varies = kind != PAMI_XFER_GATHER && kind != PAMI_XFER_SCATTER &&
               kind != PAMI_XFER_ALLGATHER && kind != PAMI_XFER_ALLTOALL;
  size_t me = seat->rank, root = n % seat->size, used = 2 * (seat->size * (n + 3) + 1);
  int *sent = malloc(3 * used * sizeof(int)), *got = sent + used, *model = got + used;
  if (placing == IN_PLACE && (gathers || scatters) && me != root) placing = APART;
  for (size_t i = 0; i < 3 * used; i++) sent[i] = GAP;
  if (placing == ALIASED) got = sent;

  /* The parts of a v form differ in length, and lie in reverse order with gaps. */
  lists_t s, r;
  for (size_t peer = 0; peer < seat->size; peer++) {
    size_t at = varies ? (seat->size - 1 - peer) * (n + 3) + 1 : peer * n;
    set_part(&s, peer, n + (varies ? ((scatters ? 0 : me) + (personal ? peer : 0)) % 3 : 0),
             personal ? at : 0);
    set_part(&r, peer, n + (varies ? ((scatters ? 0 : peer) + (personal ? me : 0)) % 3 : 0),
             scatters ? 0 : at);
  }
  int from_got = placing == IN_PLACE && !scatters;
  for (size_t peer = 0; peer < (personal ? seat->size : 1); peer++)
    for (size_t i = 0; i < s.counts[peer]; i++) {
      if (from_got)
        got[(r.displacements[personal ? peer : me] + i) * recv_step] = value(me, peer, i);
      else
        sent[(s.displacements[peer] + i) * send_step] = value(me, peer, i);
    }
  memcpy(model, got, used * sizeof(int));
  for (size_t peer = 0; peer < seat->size; peer++) {
    if ((gathers && me != root) || (scatters && (peer != root || placing == IN_PLACE))) continue;
    for (size_t i = 0; i < r.counts[peer]; i++)
      model[(r.displacements[peer] + i) * recv_step] = value(peer, personal ? me : 0, i);
  }

  pami_type_t holes = alternate(PAMI_TYPE_SIGNED_INT, sizeof(int));
  pami_type_t st = send_step == 2 ? holes : PAMI_TYPE_SIGNED_INT,
              rt = recv_step == 2 ? holes : PAMI_TYPE_SIGNED_INT;
  char *sb = from_got ? PAMI_IN_PLACE : (char *)sent,
       *rb = placing == IN_PLACE && scatters ? PAMI_IN_PLACE : (char *)got;
  /* What only the root has is not looked at elsewhere. */
  if (me != root && gathers) rb = NULL, rt = NULL;
  if (me != root && scatters) sb = NULL, st = NULL;
  pami_endpoint_t at = seat->members[root];
  pami_xfer_t xfer = xfer_on(seat->geometry, kind);
#define FORM(KIND, name, ...)                              \
  case PAMI_XFER_##KIND:                                   \
    xfer.cmd.xfer_##name = (pami_##name##_t){__VA_ARGS__}; \
    break
#define S sb, st, s.counts[0]
#define R rb, rt, r.counts[0]
  switch (kind) {
    FORM(GATHER, gather, at, S, R);
    FORM(GATHERV, gatherv, at, S, rb, rt, r.counts, r.displacements);
    FORM(GATHERV_INT, gatherv_int, at, S, rb, rt, r.counts_int, r.displacements_int);
    FORM(SCATTER, scatter, at, S, R);
    FORM(SCATTERV, scatterv, at, sb, st, s.counts, s.displacements, R);
    FORM(SCATTERV_INT, scatterv_int, at, sb, st, s.counts_int, s.displacements_int, R);
    FORM(ALLGATHER, allgather, S, R);
    FORM(ALLGATHERV, allgatherv, S, rb, rt, r.counts, r.displacements);
    FORM(ALLGATHERV_INT, allgatherv_int, S, rb, rt, r.counts_int, r.displacements_int);
    FORM(ALLTOALL, alltoall, S, R);
    FORM(ALLTOALLV, alltoallv, sb, st, s.counts, s.displacements, rb, rt, r.counts,
         r.displacements);
    FORM(ALLTOALLV_INT, alltoallv_int, sb, st, s.counts_int, s.displacements_int, rb, rt,
         r.counts_int, r.displacements_int);
    default:
      CHECK(!"a collective that moves data");
  }
  run_on(seat->context, xfer);
  CHECK(memcmp(got, model, used * sizeof(int)) == 0);
  OK(PAMI_Type_destroy(&holes));
  free(sent);
}

/* Associative, and not commutative: the first operand's high half with the sum of the low ones. */
static int fold(int left, int right) { return (left & ~0xffff) | ((left + right) & 0xffff); }

static void fold_all(void *target, void *source, size_t bytes, void *cookie) {
  CHECK(bytes % sizeof(int) == 0 && cookie == &client);
  for (size_t i = 0; i < bytes / sizeof(int); i++)
    ((int *)target)[i] = fold(((int *)target)[i], ((int *)source)[i]);
}

/* A broadcast, or a reduction by a sum or the user's function. */
static void combination(const seat_t *seat, pami_xfer_type_t kind, size_t n, size_t step,
                        placing_t placing, int variant) {
  size_t me = seat->rank, root = n % seat->size, counts[MOST], total = 0, first = 0, kept = n,
         from = 0, to = seat->size;
  for (size_t peer = 0; peer < seat->size; peer++) {
    if (peer == me) first = total;
    total += counts[peer] = n + peer % 2;
  }
  if (kind == PAMI_XFER_REDUCE_SCATTER)
    kept = counts[me];
  else
    total = n, first = 0;
  if (kind == PAMI_XFER_SCAN) to = me + !variant;
  if (kind == PAMI_XFER_BROADCAST) from = root, to = root + 1, placing = ALIASED;
  if (kind == PAMI_XFER_REDUCE && me != root) kept = 0, placing = APART;
  int *sent = malloc((4 * total + 1) * sizeof(int)),
      *got = placing == APART ? sent + 2 * total : sent;
  for (size_t i = 0; i < 4 * total; i++)
    sent[i] = i < step * total && i % step == 0 ? value(me, 0, i / step) : GAP;

  pami_type_t holes = alternate(PAMI_TYPE_SIGNED_INT, sizeof(int)),
              type = step == 2 ? holes : PAMI_TYPE_SIGNED_INT;
  char *sb = placing == IN_PLACE ? PAMI_IN_PLACE
             : total             ? (char *)sent
                                 : NULL,
       *rb = total ? (char *)got : NULL;
  pami_data_function op = variant ? fold_all : PAMI_DATA_SUM;
  pami_xfer_t xfer = xfer_on(seat->geometry, kind);
  switch (kind) {
    FORM(BROADCAST, broadcast, seat->members[root], rb, type, n);
    FORM(REDUCE, reduce, seat->members[root], sb, type, n, me == root ? rb : NULL, type, n, op,
         &client, 0);
    FORM(ALLREDUCE, allreduce, sb, type, n, rb, type, n, op, &client, 0);
    FORM(SCAN, scan, sb, type, n, rb, type, n, op, &client, variant);
    FORM(REDUCE_SCATTER, reduce_scatter, sb, type, total, rb, type, counts, op, &client, 0);
    default:
      CHECK(!"a collective that combines");
  }
  run_on(seat->context, xfer);
  for (size_t i = 0; i < kept && from < to; i++) {
    int expected = value(from, 0, first + i);
    for (size_t peer = from + 1; peer < to; peer++)
      expected = variant ? fold(expected, value(peer, 0, first + i))
                         : expected + value(peer, 0, first + i);
    CHECK(got[i * step] == expected && (step == 1 || got[i * step + 1] == GAP));
  }
  OK(PAMI_Type_destroy(&holes));
  free(sent);
}

/* Round r of 12 has its own mix of length, holes and placing. */
static void rounds(const seat_t *seat, int first, int last) {
  static const size_t lengths[] = {3, 0, 1, 2500};
  for (int r = first; r <= last; r++)
    for (pami_xfer_type_t kind = 0; kind < PAMI_XFER_AMBROADCAST; kind++) {
      size_t n = lengths[r % 4], step = 1 + r / 6;
      if (kind == PAMI_XFER_BARRIER)
        run_on(seat->context, xfer_on(seat->geometry, kind));
      else if (kind <= PAMI_XFER_REDUCE || kind >= PAMI_XFER_SCAN)
        combination(seat, kind, n, step, r % 3, r / 2 % 2);
      else
        movement(seat, kind, n, r % 3 == APART ? 1 + r / 3 % 2 : step, step, r % 3);
    }
}

/* Runs a few rounds if this task's context is among the members. */
static void *take_seat(void *argument) {
  seat_t seat = *(seat_t *)argument;
  pami_endpoint_t us = endpoint(task, seat.context == contexts[1]);
  while (seat.rank < seat.size && seat.members[seat.rank] != us) seat.rank++;
  if (seat.rank < seat.size) rounds(&seat, 6, 7);
  return NULL;
}

/* A thread for each context, then the end of the geometry. */
static void use_and_destroy(seat_t seat) {
  seat_t other = seat;
  pthread_t thread;
  int destroyed = 0;
  seat.context = contexts[0], other.context = contexts[1];
  CHECK(pthread_create(&thread, NULL, take_seat, &other) == 0);
  take_seat(&seat);
  CHECK(pthread_join(thread, NULL) == 0);
  pami_xfer_t stale = xfer_on(seat.geometry, PAMI_XFER_BARRIER);
  OK(PAMI_Geometry_destroy(client, &seat.geometry, contexts[0], tick, &destroyed));
  AWAIT(contexts[0], destroyed);
  CHECK(seat.geometry == PAMI_GEOMETRY_NULL);
  INVALID(PAMI_Collective(contexts[0], &stale));
}

static void on_the_world(void) {
  seat_t seat = {world, contexts[0], task, tasks};
  for (size_t i = 0; i < tasks; i++) seat.members[i] = i;
  rounds(&seat, 0, 11);
}

static void on_part_of_a_parent(void) {
  seat_t seat = {.size = tasks - 1};
  pami_geometry_range_t ranges[] = {{tasks - 1, tasks - 1}, {1, tasks - 2}};
  int made = 0;
  for (size_t i = 0; i < seat.size; i++) seat.members[i] = i ? i : tasks - 1;
  OK(PAMI_Geometry_create_taskrange(client, 0, NULL, 0, task ? &seat.geometry : NULL, world, 1,
                                    ranges, tasks > 2 ? 2 : 1, contexts[0], tick, &made));
  CHECK((seat.geometry != PAMI_GEOMETRY_NULL) == (task != 0));
  AWAIT(contexts[0], made);
  if (task != 0) use_and_destroy(seat);
}

static void on_a_list_of_second_contexts(void) {
  seat_t seat = {.size = tasks};
  pami_task_t list[MOST];
  pami_configuration_t tuning = {PAMI_GEOMETRY_OPTIMIZE, {1}};
  int made = 0;
  for (size_t i = 0; i < tasks; i++) seat.members[i] = endpoint(list[i] = tasks - 1 - i, 1);
  INVALID(PAMI_Geometry_create_tasklist(client, 1, NULL, 0, &seat.geometry, PAMI_GEOMETRY_NULL, 0,
                                        list, tasks, contexts[0], tick, &made));
  OK(PAMI_Geometry_create_tasklist(client, 1, &tuning, 1, &seat.geometry, PAMI_GEOMETRY_NULL, 1,
                                   list, tasks, contexts[0], tick, &made));
  OK(PAMI_Geometry_update(seat.geometry, &tuning, 1, contexts[0], tick, &made));
  AWAIT(contexts[0], made == 2);
  use_and_destroy(seat);
}

static void on_all_contexts(void) {
  for (int reuse = 0; reuse < 2; reuse++) {
    seat_t seat = {.size = 2 * tasks};
    pami_geometry_range_t all = {0, tasks - 1};
    int made = 0;
    for (size_t i = 0; i < seat.size; i++) seat.members[i] = endpoint(i / 2, i % 2);
    OK(PAMI_Geometry_create_taskrange(client, PAMI_ALL_CONTEXTS, NULL, 0, &seat.geometry,
                                      PAMI_GEOMETRY_NULL, 1, &all, 1, contexts[0], tick, &made));
    AWAIT(contexts[0], made);
    use_and_destroy(seat);
  }
}

/* Task 0 has two endpoints, and tasks make the geometry on different contexts. */
static void on_a_list_of_endpoints(void) {
  seat_t seat = {.size = tasks + 1};
  pami_context_t context = contexts[task % 2];
  int made = 0;
  for (size_t i = 0; i < tasks; i++) seat.members[i] = endpoint(i, i % 2);
  INVALID(PAMI_Geometry_create_endpointlist(client, NULL, 0, &seat.geometry, 2, seat.members,
                                            seat.size, context, tick, &made));
  seat.members[tasks] = endpoint(0, 1);
  OK(PAMI_Geometry_create_endpointlist(client, NULL, 0, &seat.geometry, 2, seat.members, seat.size,
                                       context, tick, &made));
  AWAIT(context, made);
  use_and_destroy(seat);
}

static void algorithms_are_listed(void) {
  for (pami_xfer_type_t kind = 0; kind < PAMI_XFER_COUNT; kind++) {
    size_t lengths[2];
    pami_algorithm_t algorithm;
    pami_metadata_t metadata;
    OK(PAMI_Geometry_algorithms_num(world, kind, lengths));
    CHECK(lengths[0] == (kind < PAMI_XFER_AMBROADCAST) && lengths[1] == 0);
    pami_result_t result =
        PAMI_Geometry_algorithms_query(world, kind, &algorithm, &metadata, 1, NULL, NULL, 0);
    CHECK(result == (lengths[0] ? PAMI_SUCCESS : PAMI_UNIMPL));
    CHECK(!lengths[0] ||
          (*metadata.name && metadata.check_correct.values.inplace &&
           !metadata.check_correct.values.checkrequired && metadata.min_align_perf == 1));
  }
  CHECK(PAMI_AMCollective_dispatch_set(contexts[0], 0, 0, (pami_dispatch_callback_function){0},
                                       NULL, (pami_collective_hint_t){0}) == PAMI_UNIMPL);
  pami_xfer_t xfer = xfer_on(world, PAMI_XFER_BROADCAST);
  xfer.cmd.xfer_broadcast = (pami_broadcast_t){endpoint(0, 1), (char *)&xfer, PAMI_TYPE_BYTE, 1};
  INVALID(PAMI_Collective(contexts[0], &xfer));
  xfer.cmd.xfer_broadcast.root = 0;
  INVALID(PAMI_Collective(contexts[1], &xfer));
}

int main(int argc, char **argv) {
  static const test_case cases[] = {
      CASE(on_the_world),    CASE(on_part_of_a_parent),    CASE(on_a_list_of_second_contexts),
      CASE(on_all_contexts), CASE(on_a_list_of_endpoints), CASE(algorithms_are_listed)};
  return run_cases(argc, argv, cases, COUNT(cases));
}
