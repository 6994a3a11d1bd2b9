// Each thread's current stream on each device.
#include <tensmith/ffi/dlpack.h>

#include <vector>

#include "allocation.h"

namespace tensmith::ffi {
namespace {

struct DeviceStream {
  DLDevice device;
  void* stream;
};

// A thread uses few devices, so linear search is faster than hashing.
thread_local std::vector<DeviceStream> streams;

DeviceStream* find_stream(DLDevice device) {
  for (DeviceStream& entry : streams) {
    if (same_device(entry.device, device)) return &entry;
  }
  return nullptr;
}

}  // namespace

TENSMITH_FFI_API void* tensmith_ffi_stream(DLDevice device) {
  const DeviceStream* entry = find_stream(device);
  return entry != nullptr ? entry->stream : nullptr;
}

TENSMITH_FFI_API int tensmith_ffi_set_stream(DLDevice device, void* stream) {
  return guard([&] {
    if (DeviceStream* entry = find_stream(device)) {
      entry->stream = stream;
    } else {
      streams.push_back({device, stream});
    }
  });
}

}  // namespace tensmith::ffi
