#include "runtime/devices/conformance.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <random>

#include "runtime/devices/driver_support.h"

namespace tensmith::runtime {
namespace {

using Bytes = std::vector<uint8_t>;
using Memory = std::shared_ptr<void>;
using Stream = std::shared_ptr<TensmithStream>;

// Large enough that an asynchronous copy is still in flight when its call returns.
constexpr int64_t kLargeCopyBytes = int64_t{4} << 20U;

void require(bool condition, const std::string& requirement) {
  if (!condition) throw_ffi_error("AssertionError", requirement);
}

Bytes generate_random_bytes(int64_t count, unsigned seed) {
  Bytes bytes(count);
  std::ranges::generate(bytes,
                        [random = std::minstd_rand(seed + 1)]() mutable { return random(); });
  return bytes;
}

void* offset_address(const Memory& memory, int64_t offset) {
  return static_cast<char*>(memory.get()) + offset;
}

class ConformanceChecker {
 public:
  explicit ConformanceChecker(const DeviceContext& device)
      : device_(device), scope_(device), stream_(create_stream()) {}

  bool check_memory() const {
    std::vector<std::pair<Memory, Bytes>> blocks;
    for (const int64_t bytes : {1, 255, 256, 1000, 70001, 1}) {
      const auto& [block, content] =
          blocks.emplace_back(allocate(bytes), generate_random_bytes(bytes, blocks.size()));
      require(block && reinterpret_cast<uintptr_t>(block.get()) % 256 == 0,
              "`allocate` must return a non-null address that is a multiple of 256");
      upload(block, content);
    }
    for (const auto& [block, content] : blocks) {
      require(download(block, std::ssize(content)) == content,
              "each allocation must retain its data and not overlap another");
    }
    return true;
  }

  bool check_copies() const {
    Bytes expected = generate_random_bytes(1000, 0);
    const Bytes other = generate_random_bytes(1000, 1);
    const Memory target = allocate(1000);
    const Memory source = allocate(1000);
    upload(target, expected);
    upload(source, other);
    copy(stream_, kTensmithToDevice, offset_address(target, 3), &other[100], 17);
    copy(stream_, kTensmithWithinDevice, offset_address(target, 501), offset_address(source, 7),
         299);
    std::copy_n(&other[100], 17, &expected[3]);
    std::copy_n(&other[7], 299, &expected[501]);
    require(download(target, 1000) == expected, "`copy` must write exactly the destination range");
    require(download(target, 21, 499) == Bytes(&expected[499], &expected[520]),
            "a copy to the host must start at the offset in its address");
    return true;
  }

  bool check_exhaustion() const {
    std::string kind;
    try {
      allocate(int64_t{1} << 60U);
    } catch (const ffi::Error& error) {
      kind = error.kind();
    }
    require(kind == "MemoryError", "allocating 2^60 bytes must fail with a MemoryError");
    return check_memory();
  }

  bool check_statistics() const {
    if (device_.table().describe == nullptr) return false;
    const Memory block = allocate(kLargeCopyBytes);
    const TensmithDeviceFacts properties = device_.get_properties();
    require(properties.name[0] != 0, "`describe` must set a non-empty name");
    require(properties.total_bytes == -1 || properties.total_bytes >= kLargeCopyBytes,
            "total_bytes must be -1 or at least the allocated size");
    require(properties.free_bytes >= -1 &&
                (properties.total_bytes == -1 ||
                 properties.free_bytes <= properties.total_bytes - kLargeCopyBytes),
            "free_bytes must be -1 or exclude the allocated size");
    return true;
  }

  bool check_streams() const {
    const Stream second = create_stream();
    if (!second) return false;
    uint64_t stream_ids[2] = {};
    device_.call<&DeviceTable::identify>(stream_.get(), &stream_ids[0]);
    device_.call<&DeviceTable::identify>(second.get(), &stream_ids[1]);
    require(stream_ids[0] != stream_ids[1],
            "`identify` must return distinct IDs for distinct streams");
    require(is_copy_chain_ordered(second, second, [] {}),
            "`wait` must wait for all of a stream's work, in order");
    require(is_copy_chain_ordered(second, stream_, [&] { device_.call<&DeviceTable::finish>(); }),
            "`finish` must wait for the work of every stream");
    return true;
  }

  bool check_events() const {
    if (device_.table().record_event == nullptr) return false;
    const Stream second = create_stream();
    const auto start = device_.record_event(stream_.get());
    std::shared_ptr<TensmithEvent> end;
    auto order_streams = [&] {
      end = device_.record_event(stream_.get());
      device_.call<&DeviceTable::follow_event>(second.get(),
                                               device_.record_event(stream_.get()).get());
    };
    require(is_copy_chain_ordered(stream_, second, order_streams),
            "`follow_event` must order the stream after the work that precedes the event");
    device_.call<&DeviceTable::wait>(stream_.get());
    double seconds = -1;
    device_.call<&DeviceTable::seconds_between>(start.get(), end.get(), &seconds);
    require(seconds > 0 && seconds < 600,
            "`seconds_between` must return the elapsed time in seconds");
    return true;
  }

  bool check_threads() const {
    std::vector<std::future<void>> futures(4);
    for (auto& future : futures) {
      future = std::async(std::launch::async, [&] {
        for (int round = 0; round < 25; ++round) ConformanceChecker(device_).check_copies();
      });
    }
    for (auto& future : futures) future.get();
    return true;
  }

  bool check_modules() const {
    const TensmithImage unknown_image{"no such format", 0, "", 0};
    const TensmithImages images{1, &unknown_image};
    bool is_rejected = false;
    try {
      device_.create_object<TensmithDeviceModule, &DeviceTable::load_module,
                            &DeviceTable::unload_module>(&images);
    } catch (const ffi::Error&) {
      is_rejected = true;
    }
    require(is_rejected, "loading an image of an unknown format must fail");
    return true;
  }

 private:
  Stream create_stream() const {
    return device_
        .create_object<TensmithStream, &DeviceTable::create_stream, &DeviceTable::destroy_stream>();
  }
  Memory allocate(int64_t bytes) const {
    return device_.create_object<void, &DeviceTable::allocate, &DeviceTable::release>(bytes);
  }
  void copy(const Stream& stream, TensmithCopy direction, void* to, const void* from,
            int64_t bytes) const {
    device_.call<&DeviceTable::copy>(stream.get(), direction, to, from, bytes);
  }
  void upload(const Memory& to, const Bytes& content) const {
    copy(stream_, kTensmithToDevice, to.get(), content.data(), std::ssize(content));
    device_.call<&DeviceTable::wait>(stream_.get());
  }
  Bytes download(const Memory& from, int64_t bytes, int64_t offset = 0) const {
    Bytes content(bytes);
    copy(stream_, kTensmithToHost, content.data(), offset_address(from, offset), bytes);
    device_.call<&DeviceTable::wait>(stream_.get());
    return content;
  }

  // Copies data through a chain of buffers on `writer`, calls `synchronize`, and returns whether
  // `reader` observes the result.
  bool is_copy_chain_ordered(const Stream& writer, const Stream& reader,
                             const std::function<void()>& synchronize) const {
    constexpr int kBlocks = 8;
    static std::atomic<unsigned> seed{0};  // Varies the data, so that stale memory cannot match.
    const Bytes sent = generate_random_bytes(kLargeCopyBytes, ++seed);
    Bytes received(kLargeCopyBytes);
    std::vector<Memory> blocks(kBlocks);
    for (Memory& block : blocks) block = allocate(kLargeCopyBytes);
    copy(writer, kTensmithToDevice, blocks[0].get(), sent.data(), kLargeCopyBytes);
    for (int i = 1; i < kBlocks; ++i)
      copy(writer, kTensmithWithinDevice, blocks[i].get(), blocks[i - 1].get(), kLargeCopyBytes);
    synchronize();
    copy(reader, kTensmithToHost, received.data(), blocks.back().get(), kLargeCopyBytes);
    device_.call<&DeviceTable::wait>(reader.get());
    const bool matches = received == sent;
    device_.call<&DeviceTable::wait>(writer.get());
    device_.synchronize();
    return matches;
  }

  const DeviceContext& device_;
  const DeviceContext::Scope scope_;
  const Stream stream_;
};

constexpr std::pair<const char*, bool (ConformanceChecker::*)() const> kChecks[] = {
    {"memory", &ConformanceChecker::check_memory},
    {"copies", &ConformanceChecker::check_copies},
    {"exhaustion", &ConformanceChecker::check_exhaustion},
    {"statistics", &ConformanceChecker::check_statistics},
    {"streams", &ConformanceChecker::check_streams},
    {"events", &ConformanceChecker::check_events},
    {"threads", &ConformanceChecker::check_threads},
    {"modules", &ConformanceChecker::check_modules}};

}  // namespace

std::vector<std::string> list_conformance_checks() {
  std::vector<std::string> names;
  for (const auto& [name, method] : kChecks) names.emplace_back(name);
  return names;
}

bool check_conformance(const DeviceContext& device, const std::string& check) {
  for (const auto& [name, method] : kChecks) {
    if (check == name) return (ConformanceChecker(device).*method)();
  }
  throw_ffi_error("ValueError", "unknown conformance check: " + check);
}

}  // namespace tensmith::runtime
