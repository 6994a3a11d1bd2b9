#include "runtime/core/cpu.h"

#include "runtime/core/system.h"
#include "target/cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tensmith::runtime {
namespace {

constexpr size_t kMaxPathBytes = 4096;

// The first kMaxPathBytes of a file; empty if it cannot be read.
class SystemFile {
 public:
  SystemFile(const char* root, const char* start, const char* middle = "", const char* end = "") {
    char path[kMaxPathBytes];
    __builtin_snprintf(path, sizeof path, "%s%s%s%s", root, start, middle, end);
    const int file = libc::open(path, libc::kOpenRdonlyCloexec);
    const long length = file < 0 ? 0 : libc::read(file, text_ + 1, sizeof text_ - 2);
    if (file >= 0) libc::close(file);
    text_[0] = '\n';
    text_[length < 0 ? 1 : length + 1] = '\0';
  }

  int64_t read_number(int64_t default_value = 0) {
    const char* start = cursor_;
    const int64_t number = libc::strtoll(start, &cursor_, 10);
    return cursor_ == start ? default_value : number;
  }

  // text_ begins with a newline, so `start` can anchor on the first line too.
  char* find_line_suffix(const char* start) {
    char* line = __builtin_strstr(text_, start);
    if (line == nullptr) return nullptr;
    line += __builtin_strlen(start);
    line[__builtin_strcspn(line, "\n")] = '\0';
    return line;
  }

 private:
  char text_[kMaxPathBytes];
  char* cursor_ = text_;
};

int count_affinity_cores() {
  libc::BitSet allowed;
  if (libc::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  // SMT siblings share a core's vector units, so only physical cores are counted.
  libc::BitSet cores;
  int count = 0;
  for (int cpu = 0; cpu < libc::BitSet::kSize; ++cpu) {
    if (!allowed.test(cpu)) continue;
    char number[12];
    __builtin_snprintf(number, sizeof number, "%d", cpu);
    SystemFile siblings("", "/sys/devices/system/cpu/cpu", number,
                        "/topology/thread_siblings_list");
    const int core = min<int64_t>(siblings.read_number(cpu), cpu);
    if (!cores.test(core)) ++count;
    cores.set(core);
  }
  return count;
}

int clamp_to_quota(int cores, int64_t quota, int64_t period) {
  if (quota <= 0 || period <= 0) return cores;
  return quota < period ? 1 : min<int64_t>(quota / period, cores);
}

// Visits the process's cgroup in `hierarchy` and each ancestor, whose quotas also apply.
template <typename Visit>
void for_each_cgroup(const char* root, const char* hierarchy, Visit visit) {
  SystemFile membership(root, "/proc/self/cgroup");
  for (char* group = membership.find_line_suffix(hierarchy); group != nullptr;) {
    visit(group);
    char* last_separator = __builtin_strrchr(group, '/');
    if (last_separator == nullptr) break;
    *last_separator = '\0';
  }
}

// Reads each word once, since CPUID is slow in a virtual machine. The words of other architectures
// stay zero.
class FeatureWords {
 public:
  FeatureWords() {
    using enum CpuFeature::Word;
#if defined(__x86_64__)
    constexpr unsigned kOsxsaveBit = 1U << 27U;
    unsigned max_leaf = 0;
    unsigned vendor = 0;
    unsigned version = 0;
    unsigned unused = 0;
    __cpuid(0, max_leaf, vendor, unused, unused);
    __cpuid(1, version, unused, words_[kLeaf1Ecx], unused);
    if (max_leaf >= 7) {
      unsigned subleaves = 0;
      __cpuid_count(7, 0, subleaves, words_[kLeaf7Ebx], words_[kLeaf7Ecx], unused);
      if (subleaves >= 1) __cpuid_count(7, 1, words_[kLeaf7Subleaf1Eax], unused, unused, unused);
    }
    if ((words_[kLeaf1Ecx] & kOsxsaveBit) != 0) asm("xgetbv" : "=a"(xcr0_) : "c"(0) : "edx");
    const unsigned family = (version >> 8U & 0xFU) + (version >> 20U & 0xFFU);
    words_[kIsZen5] = vendor == signature_AMD_ebx && family == 0x1A ? 1 : 0;
#elif defined(__aarch64__)
    constexpr unsigned long kAtHwcap = 16;
    words_[kHwcap] = libc::getauxval(kAtHwcap);
#endif
  }

  bool has_feature(const char* name, size_t length) const {
    for (const CpuFeature& feature : CpuFeature::kTable) {
      if (__builtin_strncmp(feature.name, name, length) != 0 || feature.name[length] != '\0')
        continue;
      return (words_[feature.word] >> feature.bit & 1U) != 0 &&
             (~xcr0_ & feature.register_state) == 0;
    }
    return false;
  }

 private:
  unsigned words_[CpuFeature::kWordCount] = {};
  unsigned xcr0_ = 0;
};

}  // namespace

int apply_cgroup_quotas(int cores, const char* root) {
  for_each_cgroup(root, "\n0::", [&](const char* group) {
    SystemFile limit(root, "/sys/fs/cgroup", group, "/cpu.max");
    const int64_t quota = limit.read_number();
    cores = clamp_to_quota(cores, quota, limit.read_number());
  });
  const char* const cgroup_v1_controllers[] = {":cpu:", ":cpu,cpuacct:", ":cpuacct,cpu:"};
  for (const char* controllers : cgroup_v1_controllers) {
    for_each_cgroup(root, controllers, [&](const char* group) {
      auto read_value = [&](const char* name) {
        return SystemFile(root, "/sys/fs/cgroup/cpu", group, name).read_number();
      };
      cores =
          clamp_to_quota(cores, read_value("/cpu.cfs_quota_us"), read_value("/cpu.cfs_period_us"));
    });
  }
  return cores;
}

int count_available_cores() { return apply_cgroup_quotas(count_affinity_cores(), ""); }

bool has_cpu_features(const char* features, Error* missing) {
  const FeatureWords words;
  bool has_all = true;
  while (*features != '\0') {
    const size_t length = __builtin_strcspn(features, " ");
    if (!words.has_feature(features, length)) {
      if (missing != nullptr) (*missing << (has_all ? "" : ", ")).append(features, length);
      has_all = false;
    }
    features += length + (features[length] == ' ' ? 1 : 0);
  }
  return has_all;
}

}  // namespace tensmith::runtime
