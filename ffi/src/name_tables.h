// The names of dtypes and devices. It needs no system header, so the runtime's core can use it.
#pragma once

#include <tensmith/ffi/dlpack_abi.h>

namespace tensmith::ffi {

struct TypeFamily {
  const char* name;
  uint8_t fixed_bits;  // 0 when the number of bits follows the name.
};

// By DLPack's type code.
inline constexpr TypeFamily kFamilies[] = {
    {"int", 0},
    {"uint", 0},
    {"float", 0},
    {"handle", 0},
    {"bfloat", 0},
    {"complex", 0},
    {"bool", 8},
    {"float8_e3m4", 8},
    {"float8_e4m3", 8},
    {"float8_e4m3b11fnuz", 8},
    {"float8_e4m3fn", 8},
    {"float8_e4m3fnuz", 8},
    {"float8_e5m2", 8},
    {"float8_e5m2fnuz", 8},
    {"float8_e8m0fnu", 8},
    {"float6_e2m3fn", 6},
    {"float6_e3m2fn", 6},
    {"float4_e2m1fn", 4},
};

// By DLPack's device type.
inline constexpr const char* kDevices[] = {
    nullptr,   "cpu",          "cuda",   "cuda_host", "opencl", nullptr,
    nullptr,   "vulkan",       "metal",  "vpi",       "rocm",   "rocm_host",
    "ext_dev", "cuda_managed", "oneapi", "webgpu",    "hexagon"};

inline void write_name(DLDataType dtype, char* text, size_t size) {
  int length = 0;
  if (dtype.code >= sizeof kFamilies / sizeof *kFamilies) {
    length = __builtin_snprintf(text, size, "code%d_%d", dtype.code, dtype.bits);
  } else if (const TypeFamily& family = kFamilies[dtype.code]; family.fixed_bits == dtype.bits) {
    length = __builtin_snprintf(text, size, "%s", family.name);
  } else {
    length = __builtin_snprintf(text, size, "%s%d", family.name, dtype.bits);
  }
  if (dtype.lanes != 1) __builtin_snprintf(text + length, size - length, "x%d", dtype.lanes);
}

inline void write_name(DLDevice device, char* text, size_t size) {
  const auto type = static_cast<size_t>(device.device_type);
  if (type >= sizeof kDevices / sizeof *kDevices || kDevices[type] == nullptr) {
    __builtin_snprintf(text, size, "device%d:%d", device.device_type, device.device_id);
  } else if (type == kDLCPU && device.device_id == 0) {
    __builtin_snprintf(text, size, "%s", kDevices[type]);
  } else {
    __builtin_snprintf(text, size, "%s:%d", kDevices[type], device.device_id);
  }
}

}  // namespace tensmith::ffi
