// The packed-function ABI. Everything else in the FFI is a convenience over this header.
//
// Arguments are borrowed, and the caller owns a result. A function that fails leaves an error in
// its thread's slot and returns -1, or NULL if it returns a pointer. No C++ exception crosses.
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <tensmith/ffi/dlpack_abi.h>

// The version is part of each export's symbol, so a loader reads it without running the library.
#define TENSMITH_FFI_ABI_VERSION 1
#define TENSMITH_FFI_EXPORT_SYMBOL(name) tensmith_export_v1_##name

#ifdef __cplusplus
#define TENSMITH_FFI_API extern "C" __attribute__((visibility("default")))
#else
#define TENSMITH_FFI_API __attribute__((visibility("default")))
#endif

// ---- Values

enum TensmithType {
  kTensmithNone = 0,
  kTensmithInt = 1,
  kTensmithBool = 2,
  kTensmithFloat = 3,
  kTensmithPointer = 4,
  kTensmithDType = 5,
  kTensmithDevice = 6,

  // Views borrow the caller's memory. They are arguments only, never results or items.
  kTensmithTensorView = 7,   // `extra` holds kTensmithReadOnly or 0.
  kTensmithStringView = 32,  // `extra` holds the size. Not necessarily NUL-terminated.
  kTensmithBytesView = 33,

  kTensmithFirstObject = 64,
  kTensmithString = 65,
  kTensmithBytes = 66,
  kTensmithError = 67,
  kTensmithFunction = 68,
  kTensmithShape = 69,
  kTensmithTensor = 70,
  kTensmithArray = 71,
  kTensmithMap = 72,
  kTensmithModule = 73,
  kTensmithClass = 96,
  kTensmithInstance = 97,
  kTensmithForeign = 98,  // Opaque outside the language that created it.
};

enum TensmithFlag {
  kTensmithReadOnly = 1,  // Of a tensor.
  kTensmithBrief = 2,     // Of a function: short-running and non-blocking.
  kTensmithTuple = 4,     // Of an array: languages that have tuples should show it as one.
};

// The header of a reference-counted object. It stores the destructor, so any library may create
// one.
typedef struct TensmithObject {
  uint64_t references;
  int32_t type;
  uint32_t flags;
  void (*destroy)(struct TensmithObject* self);
} TensmithObject;

typedef struct TensmithValue {
  int32_t type;
  uint32_t extra;
  union {
    int64_t integer;  // Also a bool, as 0 or 1.
    double real;
    void* pointer;
    DLDataType dtype;
    DLDevice device;
    DLTensor* tensor;
    const char* text;
    TensmithObject* object;
  };
} TensmithValue;

static_assert(sizeof(TensmithValue) == 16, "a value fits two registers");
static_assert(sizeof(TensmithObject) == 24, "an object's body starts at byte 24");

// The caller presets `result` to None, and a failing callee leaves it so.
typedef int (*TensmithPackedCall)(void* context, const TensmithValue* arguments, int32_t count,
                                  TensmithValue* result);

typedef struct TensmithText {
  const char* data;
  size_t size;
} TensmithText;

typedef struct TensmithFrame {
  const char* file;  // NULL when the location is unknown.
  const char* function;
  int32_t line;
} TensmithFrame;

// ---- Objects. Each is immutable once shared, apart from tensor elements and instance data.

typedef struct TensmithString {  // Also bytes. A NUL follows the text.
  TensmithObject header;
  TensmithText text;
} TensmithString;

typedef struct TensmithShape {
  TensmithObject header;
  const int64_t* sizes;
  size_t rank;
} TensmithShape;

typedef struct TensmithTensorObject {  // Its strides are never NULL.
  TensmithObject header;
  DLTensor tensor;
} TensmithTensorObject;

typedef struct TensmithArray {
  TensmithObject header;
  const TensmithValue* items;
  size_t size;
} TensmithArray;

typedef struct TensmithMap {
  TensmithObject header;
  const TensmithValue* items;  // Key, value, key, value, ... in the order of insertion.
  size_t size;                 // The number of pairs.
} TensmithMap;

typedef struct TensmithFunctionInfo {
  TensmithPackedCall call;
  void* context;
  const char* signature;  // In Python's notation: "(int, list[float]) -> str".
  const char* doc;
  TensmithFrame origin;  // `origin.function` is the function's name.
} TensmithFunctionInfo;

typedef struct TensmithFunction {
  TensmithObject header;
  TensmithFunctionInfo info;
} TensmithFunction;

typedef struct TensmithErrorObject {
  TensmithObject header;
  TensmithText kind;  // The name of a Python exception. A NUL follows it and the message.
  TensmithText message;
  const TensmithFrame* frames;  // Innermost first.
  size_t frame_count;
  TensmithObject* cause;  // The original exception in the raising language, or NULL.
} TensmithErrorObject;

typedef struct TensmithModule {
  TensmithObject header;
  const char* path;
  TensmithObject* exports;  // A map from names to functions and classes.
} TensmithModule;

typedef struct TensmithClass {  // Lives as long as the process; its address is its identity.
  TensmithObject header;
  const char* name;
  // NULL, or a map from names to methods, and to arrays of a getter and an optional setter.
  // "__init__" creates an instance; the others take one as their first argument.
  TensmithObject* members;
} TensmithClass;

typedef struct TensmithInstance {
  TensmithObject header;
  const TensmithClass* type;
} TensmithInstance;

static inline TensmithObject* tensmith_ffi_retain(TensmithObject* object) {
  if (object) __atomic_fetch_add(&object->references, 1, __ATOMIC_RELAXED);
  return object;
}

static inline int tensmith_ffi_is_unique(const TensmithObject* object) {
  return __atomic_load_n(&object->references, __ATOMIC_ACQUIRE) == 1;
}

static inline void tensmith_ffi_release(TensmithObject* object) {
  // A unique owner cannot race, so it skips the atomic decrement.
  if (object && (tensmith_ffi_is_unique(object) ||
                 __atomic_sub_fetch(&object->references, 1, __ATOMIC_ACQ_REL) == 0)) {
    object->destroy(object);
  }
}

static inline void tensmith_ffi_release_value(const TensmithValue* value) {
  if (value->type >= kTensmithFirstObject) tensmith_ffi_release(value->object);
}

// The contents of a string or of bytes, whether a view or an object.
static inline TensmithText tensmith_ffi_text(const TensmithValue* value) {
  if (value->type >= kTensmithFirstObject) return ((const TensmithString*)value->object)->text;
  const TensmithText text = {value->text, value->extra};
  return text;
}

// The tensor in a view or an object; NULL for any other value.
static inline DLTensor* tensmith_ffi_tensor(const TensmithValue* value) {
  if (value->type == kTensmithTensor) return &((TensmithTensorObject*)value->object)->tensor;
  if (value->type == kTensmithTensorView) return value->tensor;
  return NULL;  // NOLINT(modernize-use-nullptr): this header is C as well.
}

static inline int tensmith_ffi_is_read_only(const TensmithValue* tensor) {
  const uint32_t flags = tensor->type == kTensmithTensor ? tensor->object->flags : tensor->extra;
  return (flags & kTensmithReadOnly) != 0;
}

static inline int tensmith_ffi_call(const TensmithObject* function, const TensmithValue* arguments,
                                    int32_t count, TensmithValue* result) {
  const TensmithFunctionInfo* info = &((const TensmithFunction*)function)->info;
  return info->call(info->context, arguments, count, result);
}

// Makes a value that outlives the call: retains an object, copies text, rejects a tensor view.
TENSMITH_FFI_API int tensmith_ffi_own(const TensmithValue* value, TensmithValue* owned);
// The name of the value's type, for error messages.
TENSMITH_FFI_API const char* tensmith_ffi_type_name(const TensmithValue* value);

// `type` is kTensmithString or kTensmithBytes.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_string_create(int32_t type, const char* data,
                                                            size_t size);
TENSMITH_FFI_API TensmithObject* tensmith_ffi_shape_create(const int64_t* sizes, size_t rank);
TENSMITH_FFI_API TensmithObject* tensmith_ffi_array_create(const TensmithValue* items, size_t size);
// `items` holds `size` pairs. A repeated key keeps its first index and its last value.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_map_create(const TensmithValue* items, size_t size);
// The key's value, borrowed from the map. NULL means absent, and raises nothing.
TENSMITH_FFI_API const TensmithValue* tensmith_ffi_map_find(const TensmithObject* map,
                                                            const TensmithValue* key);

// ---- Tensors

// An uninitialized row-major CPU tensor, aligned to 64 bytes.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_tensor_empty(const int64_t* shape, size_t rank,
                                                           DLDataType dtype);
// A tensor over memory that `owner` keeps alive. Copies the shape and strides. `release(owner)`,
// unless NULL, runs when the tensor is destroyed, or immediately on failure.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_tensor_wrap(const DLTensor* tensor, uint32_t flags,
                                                          void* owner, void (*release)(void*));
// Consumes `managed`, on failure too.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_tensor_from_dlpack(DLManagedTensorVersioned* managed);
TENSMITH_FFI_API DLManagedTensorVersioned* tensmith_ffi_tensor_to_dlpack(TensmithObject* tensor);

// Names are "float32", "bool", "int8x4"; "cpu", "cuda:1". Every dtype and device has one.
typedef struct TensmithName {
  char text[40];
} TensmithName;
TENSMITH_FFI_API void tensmith_ffi_dtype_name(DLDataType dtype, TensmithName* name);
TENSMITH_FFI_API int tensmith_ffi_dtype_parse(const char* name, size_t size, DLDataType* dtype);
TENSMITH_FFI_API void tensmith_ffi_device_name(DLDevice device, TensmithName* name);
TENSMITH_FFI_API int tensmith_ffi_device_parse(const char* name, size_t size, DLDevice* device);

// The stream on which this thread should launch work for a device. NULL is the default stream.
TENSMITH_FFI_API void* tensmith_ffi_stream(DLDevice device);
TENSMITH_FFI_API int tensmith_ffi_set_stream(DLDevice device, void* stream);

// ---- Functions and modules

// Copies the strings in `info`, of which any may be NULL. `release(context)`, unless NULL, runs
// when the function is destroyed, or immediately on failure.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_function_create(const TensmithFunctionInfo* info,
                                                              uint32_t flags,
                                                              void (*release)(void*));

// The registry is one table of functions for the whole process.
TENSMITH_FFI_API int tensmith_ffi_register(TensmithText name, TensmithObject* function,
                                           int replace);
TENSMITH_FFI_API int tensmith_ffi_unregister(TensmithText name);
TENSMITH_FFI_API TensmithObject* tensmith_ffi_get_function(TensmithText name);
TENSMITH_FFI_API TensmithObject* tensmith_ffi_registered_names(void);  // A sorted array.

// Loads a library built for tensmith or for apache-tvm-ffi. It stays loaded, because the objects
// that it created may outlive the module.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_module_load(const char* path);

// The type of TENSMITH_FFI_EXPORT_SYMBOL(name): the caller owns the result.
typedef TensmithObject* (*TensmithExport)(void);

// Runs an export for apache-tvm-ffi: values and errors are in that library's representation.
TENSMITH_FFI_API int tensmith_ffi_serve_tvm(TensmithExport exported, const void* arguments,
                                            int32_t count, void* result);

// Defines an export's two symbols. The expression after `name` yields a new reference or NULL.
#define TENSMITH_FFI_DEFINE_EXPORT(name, ...)                                               \
  TENSMITH_FFI_API TensmithObject* TENSMITH_FFI_EXPORT_SYMBOL(name)(void);                  \
  static TensmithObject* tensmith_make_##name(void) { return __VA_ARGS__; }                 \
  TensmithObject* TENSMITH_FFI_EXPORT_SYMBOL(name)(void) { return tensmith_make_##name(); } \
  TENSMITH_FFI_API int __tvm_ffi_##name(void* handle, const void* arguments, int32_t count, \
                                        void* result) {                                     \
    (void)handle;                                                                           \
    /* The static name cannot bind to another library's export of the same name. */         \
    return tensmith_ffi_serve_tvm(tensmith_make_##name, arguments, count, result);          \
  }

// Exports a TensmithPackedCall from C.
#define TENSMITH_EXPORT_PACKED(name, call, signature, flags)     \
  static const TensmithFunctionInfo tensmith_info_##name = {     \
      call, NULL, signature, NULL, {__FILE__, #name, __LINE__}}; \
  TENSMITH_FFI_DEFINE_EXPORT(name, tensmith_ffi_function_create(&tensmith_info_##name, flags, NULL))

// ---- Errors

// Never NULL: if allocation fails, these return a preallocated MemoryError.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_error_create(TensmithText kind, TensmithText message,
                                                           TensmithObject* cause);
TENSMITH_FFI_API TensmithObject* tensmith_ffi_error_with_frame(TensmithObject* error,
                                                               const TensmithFrame* frame);

// Both fill this thread's slot and return -1.
TENSMITH_FFI_API int tensmith_ffi_raise(const char* kind, const char* message);
TENSMITH_FFI_API int tensmith_ffi_raise_error(TensmithObject* error);
// Moves the error out of the slot. Never NULL: an empty slot yields a RuntimeError.
TENSMITH_FFI_API TensmithObject* tensmith_ffi_take_error(void);

// Fails if an interrupt such as Ctrl-C is pending. Long-running code should call it often.
TENSMITH_FFI_API int tensmith_ffi_check_interrupt(void);
// Installs the host language's interrupt check.
TENSMITH_FFI_API void tensmith_ffi_set_interrupt_check(int (*check)(void));
