/* The device interface: one table of C functions. CUDA and OpenCL each implement it, and so does a
 * plugin: a library, libtensmith_device_NAME.so, that exports it as `tensmith_device`.
 *
 * The table is append-only, and `struct_bytes` is its size: the host treats members beyond a
 * shorter table as null, and ignores the rest of a longer one. `version` changes only if a member's
 * meaning does. Any thread may call any function. All but `count`, `open` and `enter` are called
 * between `enter` and `leave`. */
#ifndef TENSMITH_DEVICE_H_
#define TENSMITH_DEVICE_H_

#include <stdint.h>
#include <tensmith/model_abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSMITH_DEVICE_SYMBOL "tensmith_device"
#define TENSMITH_DEVICE_VERSION 1

/* Functions return null on success. An error stays valid until the same thread's next call. */
typedef struct TensmithDeviceError {
  const char* kind; /* A Python exception: "MemoryError", "OSError" or "RuntimeError". */
  const char* message;
} TensmithDeviceError;
typedef const TensmithDeviceError* TensmithDeviceStatus;

/* Opaque handles, defined by the device. */
typedef struct TensmithDevice TensmithDevice;
typedef struct TensmithStream TensmithStream;
typedef struct TensmithEvent TensmithEvent;
typedef struct TensmithDeviceModule TensmithDeviceModule;
typedef struct TensmithDeviceKernel TensmithDeviceKernel;
typedef struct TensmithDeviceGraph TensmithDeviceGraph;

enum TensmithCopy { kTensmithToDevice = 0, kTensmithToHost = 1, kTensmithWithinDevice = 2 };

typedef struct TensmithDeviceLaunch {
  TensmithDeviceKernel* kernel;
  int64_t blocks;  /* From 1 to 2,000,000,000. The task count for a native kernel. */
  int64_t threads; /* Per block; 0 for a native kernel. */
  int64_t size_count;
  int64_t address_count;
  const int64_t* arguments; /* The sizes, and then the addresses. Read before the call returns. */
  /* Each thread that runs a native kernel's tasks needs this much memory, aligned to 64 bytes. */
  int64_t scratch_bytes;
} TensmithDeviceLaunch;

typedef struct TensmithDeviceFacts {
  char name[128]; /* NUL-terminated. */
  int64_t total_bytes;
  int64_t free_bytes; /* Both are preset to -1, meaning unknown. */
} TensmithDeviceFacts;

typedef struct TensmithDeviceTable {
  int64_t struct_bytes;
  int64_t version;
  const char* name; /* The kind of target: a letter, and then letters, digits or underscores. */
  /* The image format that the compiler generates: "native" (host machine code), for a device whose
   * memory is host-addressable; or "opencl-c". */
  const char* kernel_format;
  /* DLPack's device type if addresses and streams interoperate with other libraries; else 0. */
  int64_t dlpack_type;

  /* ---- Required. */

  /* Returns an error if the driver is missing or there is no device. */
  TensmithDeviceStatus (*count)(int32_t* devices);
  /* Called once per device. It stays open until the process ends. */
  TensmithDeviceStatus (*open)(int32_t ordinal, TensmithDevice** device);

  /* An address is not null, is aligned to 256 bytes, and may have an offset added to it. The host
   * never dereferences it, and calls `finish` before it releases one that may be in use. */
  TensmithDeviceStatus (*allocate)(TensmithDevice* device, int64_t bytes, void** address);
  TensmithDeviceStatus (*release)(TensmithDevice* device, void* address);
  /* Stream-ordered. The host buffer must not be accessed until the stream is synchronized. */
  TensmithDeviceStatus (*copy)(TensmithDevice* device, TensmithStream* stream, int32_t direction,
                               void* to, const void* from, int64_t bytes);

  /* Loads the best compatible image. `images` outlives the module. */
  TensmithDeviceStatus (*load_module)(TensmithDevice* device, const TensmithImages* images,
                                      TensmithDeviceModule** module);
  TensmithDeviceStatus (*unload_module)(TensmithDevice* device, TensmithDeviceModule* module);
  /* A kernel lives as long as its module. */
  TensmithDeviceStatus (*find_kernel)(TensmithDevice* device, TensmithDeviceModule* module,
                                      const char* name, TensmithDeviceKernel** kernel);
  TensmithDeviceStatus (*launch)(TensmithDevice* device, TensmithStream* stream,
                                 const TensmithDeviceLaunch* launch);

  /* ---- Optional. Each group is either complete or all null. */

  TensmithDeviceStatus (*describe)(TensmithDevice* device, TensmithDeviceFacts* facts);

  /* Makes the device this thread's current one, and restores the previous one. Calls may nest. */
  TensmithDeviceStatus (*enter)(TensmithDevice* device);
  TensmithDeviceStatus (*leave)(TensmithDevice* device);

  /* Without streams, `stream` is null and all calls are synchronous. */
  TensmithDeviceStatus (*create_stream)(TensmithDevice* device, TensmithStream** stream);
  /* Work already enqueued runs to completion. */
  TensmithDeviceStatus (*destroy_stream)(TensmithDevice* device, TensmithStream* stream);
  TensmithDeviceStatus (*wait)(TensmithDevice* device, TensmithStream* stream);
  /* Synchronizes all streams of the device. */
  TensmithDeviceStatus (*finish)(TensmithDevice* device);

  /* Returns a stream ID; work on streams with equal IDs is serialized. Defaults to the address. */
  TensmithDeviceStatus (*identify)(TensmithDevice* device, TensmithStream* stream,
                                   uint64_t* identity);

  /* Creates an event that completes after the work already enqueued on `stream`. */
  TensmithDeviceStatus (*record_event)(TensmithDevice* device, TensmithStream* stream,
                                       TensmithEvent** event);
  /* The event may be incomplete, and streams may still be waiting on it. */
  TensmithDeviceStatus (*destroy_event)(TensmithDevice* device, TensmithEvent* event);
  /* Makes future work on `stream` wait for `event`. Does not block the host. */
  TensmithDeviceStatus (*follow_event)(TensmithDevice* device, TensmithStream* stream,
                                       TensmithEvent* event);
  /* Elapsed time between two completed events. */
  TensmithDeviceStatus (*seconds_between)(TensmithDevice* device, TensmithEvent* first,
                                          TensmithEvent* second, double* seconds);

  /* A graph replays launches in order with the overhead of one launch. */
  TensmithDeviceStatus (*create_graph)(TensmithDevice* device,
                                       const TensmithDeviceLaunch* const* launches, int64_t count,
                                       TensmithDeviceGraph** graph);
  /* Updates the addresses of the launch at index `position`, from the next replay on. */
  TensmithDeviceStatus (*update_graph)(TensmithDevice* device, TensmithDeviceGraph* graph,
                                       int64_t position, const TensmithDeviceLaunch* launch);
  TensmithDeviceStatus (*replay_graph)(TensmithDevice* device, TensmithStream* stream,
                                       TensmithDeviceGraph* graph);
  /* Replays in flight run to completion. */
  TensmithDeviceStatus (*destroy_graph)(TensmithDevice* device, TensmithDeviceGraph* graph);

  /* The device's built-in backend (see tensmith/backend.h), applied to every model. */
  const struct TensmithBackend* backend;
} TensmithDeviceTable;

#ifdef __cplusplus
}
#endif

#endif /* TENSMITH_DEVICE_H_ */
