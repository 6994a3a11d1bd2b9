#include "runtime/core/cpu.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace tensmith::runtime {
namespace {

namespace fs = std::filesystem;

// Applies the quotas in a mock file system of `files` to eight cores.
int count_cores(const std::map<std::string, std::string>& files) {
  const fs::path root = testing::TempDir() + "tensmith-quota-" + std::to_string(getpid());
  for (const auto& [path, text] : files) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }
  const int cores = apply_cgroup_quotas(8, root.c_str());
  fs::remove_all(root);
  return cores;
}

TEST(Cpu, AppliesCgroupV2Quota) {
  auto count_cores_v2 = [](const char* limit) {
    return count_cores({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", limit}});
  };
  EXPECT_EQ(count_cores({}), 8);
  EXPECT_EQ(count_cores_v2("max 100000\n"), 8);
  EXPECT_EQ(count_cores_v2("100000 100000\n"), 1);
  EXPECT_EQ(count_cores_v2("20000 100000\n"), 1);
  EXPECT_EQ(count_cores_v2("250000 100000\n"), 2);
  EXPECT_EQ(count_cores_v2("6400000 100000\n"), 8);
}

TEST(Cpu, AppliesMinimumQuotaOfAncestorCgroups) {
  EXPECT_EQ(count_cores({{"proc/self/cgroup", "10:cpu:/other\n0::/a/b/c\n"},
                         {"sys/fs/cgroup/a/cpu.max", "300000 100000\n"},
                         {"sys/fs/cgroup/a/b/c/cpu.max", "500000 100000\n"}}),
            3);
}

TEST(Cpu, AppliesCgroupV1Quota) {
  auto count_cores_v1 = [](const char* membership, const std::string& group, const char* quota) {
    return count_cores({{"proc/self/cgroup", membership},
                        {"sys/fs/cgroup/cpu" + group + "/cpu.cfs_quota_us", quota},
                        {"sys/fs/cgroup/cpu" + group + "/cpu.cfs_period_us", "100000\n"}});
  };
  // A container sees its own group as the root.
  EXPECT_EQ(count_cores_v1("4:cpu,cpuacct:/docker/1f\n", "", "-1\n"), 8);
  EXPECT_EQ(count_cores_v1("4:cpu,cpuacct:/docker/1f\n", "", "100000\n"), 1);
  EXPECT_EQ(count_cores_v1("3:cpuset:/\n1:cpu:/jobs/7\n0::/\n", "/jobs", "200000\n"), 2);
}

TEST(Cpu, ReportsUnknownFeaturesAsMissing) {
  Error missing;
  EXPECT_TRUE(has_cpu_features(""));
  EXPECT_FALSE(has_cpu_features("av sse4.2000000000000000000", &missing));
  EXPECT_STREQ(missing.message(), "av, sse4.2000000000000000000");
}

}  // namespace
}  // namespace tensmith::runtime
