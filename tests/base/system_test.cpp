#include "base/system.h"

#include <sched.h>

#include "support/testing.h"

namespace planish {
namespace {

TEST(Cgroups, NoneMeansNoQuota) {
  const TemporaryFolder root;
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
}

TEST(Cgroups, Version2TakesTheTightestAncestorRoundedDown) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/pod/app:1\n");
  root.write("sys/fs/cgroup/pod/app:1/cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 8);
  root.write("sys/fs/cgroup/pod/cpu.max", "290000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 2);
  root.write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 1);
}

TEST(Cgroups, Version1InAContainerSeesOnlyItsOwnFolder) {
  const TemporaryFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "350000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 3);
}

TEST(Cgroups, MemoryIsTheLeastLimit) {
  const TemporaryFolder root;
  const uint64_t machine = memory_limit(root.path());
  root.write("proc/self/cgroup", "3:memory:/\n0::/app\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("sys/fs/cgroup/app/memory.max", "max\n");
  EXPECT_EQ(memory_limit(root.path()), machine);
  root.write("sys/fs/cgroup/app/memory.max", "1000000\n");
  EXPECT_EQ(memory_limit(root.path()), 1'000'000);
}

TEST(Threads, TheThreadsOfOneCoreCountOnce) {
  const TemporaryFolder root;
  EXPECT_EQ(physical_cores({0, 1, 2}, root.path()), 3);
  for (int cpu = 0; const char* siblings : {"0,2\n", "1,3\n", "0,2\n", "1,3\n", "4\n"})
    root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu++) + "/topology/thread_siblings_list", siblings);
  EXPECT_EQ(physical_cores({0, 1, 2, 3, 4}, root.path()), 3);
  EXPECT_EQ(physical_cores({0, 2}, root.path()), 1);
  EXPECT_EQ(physical_cores({2, 3}, root.path()), 2);
}

TEST(Threads, TheDefaultCountObeysAffinity) {
  cpu_set_t before;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(default_thread_count(), 1);
  sched_setaffinity(0, sizeof before, &before);
}

}  // namespace
}  // namespace planish
