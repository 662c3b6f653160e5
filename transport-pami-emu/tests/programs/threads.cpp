// The header from C++, with locks and posted work from several threads.
#include <pami_sys.h>

#include <thread>
#include <vector>

#include "common.h"

static_assert(sizeof(pami_work_t) == PAMI_WORK_SIZE_STATIC, "work is an array of words");
static_assert(sizeof(pami_memregion_t) == PAMI_CLIENT_MEMREGION_SIZE_STATIC, "and so is a region");
static_assert(PAMI_ATOMIC_FETCH_COMPARE_XOR == 23 && PAMI_XFER_COUNT == 22, "PAMI's numbers");

namespace {

constexpr int THREADS = 3, EACH = 200;

// Guarded by the context's lock alone.
int received;

void on_message(pami_context_t, void *, const void *, size_t, const void *, size_t,
                pami_endpoint_t origin, pami_recv_t *) {
  CHECK(origin == previous);
  received++;
}

void send_one(pami_context_t context) {
  pami_send_immediate_t it = message(next, 0, nullptr, 0, nullptr, 0);
  OK(PAMI_Send_immediate(context, &it));
}

// Asks to be called again, posts its own storage once more, and then frees that.
struct Errand {
  pami_work_t storage;
  int calls = 0;

  static pami_result_t run(pami_context_t context, void *cookie) {
    auto *errand = static_cast<Errand *>(cookie);
    if (++errand->calls == 1) return PAMI_EAGAIN;
    if (errand->calls == 2) return PAMI_Context_post(context, &errand->storage, run, errand);
    send_one(context);
    delete errand;
    return PAMI_SUCCESS;
  }
};

void threads_share_a_context() {
  pami_context_t context = contexts[0];
  OK(set_handler(context, 0, on_message, nullptr, pami_dispatch_hint_t()));
  std::vector<std::thread> threads;
  for (int t = 0; t < THREADS; t++)
    threads.emplace_back([context] {
      for (int i = 0; i < EACH; i++) {
        auto *errand = new Errand;
        OK(PAMI_Context_post(context, &errand->storage, Errand::run, errand));
        OK(PAMI_Context_lock(context));
        send_one(context);
        OK(PAMI_Context_unlock(context));
        OK(PAMI_Context_trylock_advancev(contexts, 2, 2));
      }
    });
  for (auto &thread : threads) thread.join();
  AWAIT(context, received == 2 * THREADS * EACH);
}

void a_locked_context_is_skipped() {
  pami_work_t storage[2];
  int ran[2] = {};
  auto note = [](pami_context_t, void *cookie) {
    return ++*static_cast<int *>(cookie), PAMI_SUCCESS;
  };
  for (int i = 0; i < 2; i++) OK(PAMI_Context_post(contexts[i], &storage[i], note, &ran[i]));
  OK(PAMI_Context_trylock(contexts[0]));
  std::thread([] {
    CHECK(PAMI_Context_trylock(contexts[0]) == PAMI_EAGAIN);
    OK(PAMI_Context_trylock_advancev(contexts, 2, 10));
  }).join();
  CHECK(ran[0] == 0 && ran[1] == 1);
  // No other call looks at the lock.
  OK(PAMI_Context_advancev(contexts, 2, 10));
  CHECK(ran[0] == 1 && ran[1] == 1);
  OK(PAMI_Context_unlock(contexts[0]));
}

void in_place_needs_no_cast() {
  long sum = 1;
  pami_xfer_t xfer = xfer_on(world, PAMI_XFER_ALLREDUCE);
  xfer.cmd.xfer_allreduce = {
      PAMI_IN_PLACE, PAMI_TYPE_NULL, 0, reinterpret_cast<char *>(&sum), PAMI_TYPE_SIGNED_LONG, 1,
      PAMI_DATA_SUM, nullptr,        1};
  run_on(contexts[0], xfer);
  CHECK(sum == static_cast<long>(tasks));
}

}  // namespace

int main(int argc, char **argv) {
  static const test_case cases[] = {CASE(threads_share_a_context),
                                    CASE(a_locked_context_is_skipped),
                                    CASE(in_place_needs_no_cast)};
  return run_cases(argc, argv, cases, COUNT(cases));
}
