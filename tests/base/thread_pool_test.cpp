#include "base/thread_pool.h"

#include <array>
#include <chrono>
#include <latch>
#include <numeric>
#include <random>

#include "support/testing.h"

namespace planish {
namespace {

// The counters are plain, so a task that ran twice, late or unsynchronised shows.
void check_jobs(ThreadPool& pool, int jobs, unsigned seed) {
  std::mt19937 random(seed);
  for (int job = 0; job < jobs; ++job) {
    std::vector<int> runs(random() % (3 * pool.size() + 20));
    std::vector<int> by_thread(pool.size());
    pool.for_each(std::ssize(runs), [&](int64_t task, int thread) {
      ++runs.at(task);
      ++by_thread.at(thread);
    });
    ASSERT_EQ(std::ranges::count(runs, 1), runs.size());
    ASSERT_EQ(std::accumulate(by_thread.begin(), by_thread.end(), 0), runs.size());
  }
}

TEST(ThreadPools, ManyShortJobsRunEachTaskOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    check_jobs(pool, 10'000, threads);
  }
}

TEST(ThreadPools, ManyMoreThreadsThanCoresRunEachTaskOnce) {
  for (const int threads : {9, 64, 150}) {
    ThreadPool pool(threads);
    check_jobs(pool, 500, threads);
  }
}

// Each task waits for all the others, so a thread that stayed asleep would hang the test.
TEST(ThreadPools, AJobWakesAThreadForEachTaskAndNoOthers) {
  ThreadPool pool(64);
  for (int round = 0; round < 20; ++round) {
    std::this_thread::sleep_for(std::chrono::microseconds(round * 250));
    const int tasks = std::array{3, 64, 2, 22}[round % 4];
    std::latch together(tasks);
    std::vector<int> runs(tasks);
    pool.for_each(tasks, [&](int64_t, int thread) {
      together.arrive_and_wait();
      ++runs.at(thread);
    });
    ASSERT_EQ(std::ranges::count(runs, 1), tasks);
  }
}

TEST(ThreadPools, OthersTakeOverTheTasksOfAThreadThatIsHeldUp) {
  ThreadPool pool(20);
  for (const int64_t held_up : {0, 50, 190}) {
    std::latch others(199);
    int64_t last = -1;
    pool.for_each(200, [&](int64_t task, int) {
      if (task != held_up) return others.count_down();
      others.wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(5));  // until the caller sleeps too
      last = task;
    });
    EXPECT_EQ(last, held_up);
  }
}

TEST(ThreadPools, AnExceptionDropsTheTasksThatHaveNotStarted) {
  ThreadPool pool(20);
  std::atomic<int> started = 0;
  const auto body = [&](int64_t, int) { fail("task {}", ++started); };
  EXPECT_THROW(pool.for_each(1'000'000'000'000, body), Error);
  EXPECT_LE(started, pool.size());
  check_jobs(pool, 100, 1);
}

TEST(ThreadPools, AnExceptionReachesTheCallerAndThePoolGoesOn) {
  ThreadPool pool(4);
  for (int round = 0; round < 300; ++round) {
    const auto body = [&](int64_t task, int) {
      if (task % 16 == round % 16) fail("round {}", round);
    };
    ASSERT_EQ(error_of([&] { pool.for_each(64, body); }), fmt::format("round {}", round));
    check_jobs(pool, 1, round);
  }
}

TEST(ThreadPools, CallersTakeTurns) {
  ThreadPool pool(3);
  const std::jthread other([&] { check_jobs(pool, 2000, 1); });
  check_jobs(pool, 2000, 2);
}

TEST(ThreadPools, StartAndStopAtOnce) {
  for (int round = 0; round < 100; ++round) EXPECT_EQ(ThreadPool(3).size(), 3);
  EXPECT_THROW(ThreadPool(-1), UsageError);
  EXPECT_THROW(ThreadPool(ThreadPool::kMaxThreads + 1), UsageError);
}

}  // namespace
}  // namespace planish
