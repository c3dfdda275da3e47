#include "base/thread_pool.h"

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
    std::vector<int> runs(random() % 20);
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

TEST(ThreadPools, SleepingThreadsWakeUp) {
  ThreadPool pool(3);
  for (int round = 0; round < 20; ++round) {
    std::this_thread::sleep_for(std::chrono::microseconds(round * 250));
    std::latch together(3);
    std::vector<int> runs(3);
    pool.for_each(3, [&](int64_t, int thread) {
      together.arrive_and_wait();
      ++runs[thread];
    });
    ASSERT_THAT(runs, ElementsAre(1, 1, 1));
  }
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
