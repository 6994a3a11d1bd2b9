/* The ABI between a library of custom ops and tensmith. The library exports one function, does not
 * link against tensmith, and receives callbacks in a TensmithOpHost. <tensmith/op.h> is a typed C++
 * layer over this header.
 *
 * Structures with `struct_bytes` are append-only, and the others never change. Any other change
 * increments the version, which is part of the symbol, so that it is read before the library's code
 * runs. */
#ifndef TENSMITH_OP_ABI_H_
#define TENSMITH_OP_ABI_H_

#include <stdint.h>
#include <tensmith/ffi/dlpack_abi.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSMITH_OPS_VERSION 1
#define TENSMITH_OPS_ENTRY tensmith_ops_v1

/* An extent during inference. Values above TENSMITH_LAST_SYMBOL are constants; the others are
 * symbolic sizes, which are opaque to the op. */
typedef int64_t TensmithSize;
#define TENSMITH_LAST_SYMBOL (INT64_MIN / 2)

enum TensmithSizeOperation {
  kTensmithSizeAdd = 0,
  kTensmithSizeSubtract = 1,
  kTensmithSizeMultiply = 2,
  kTensmithSizeFloorDivide = 3, /* The divisor must be positive. */
  kTensmithSizeMin = 4,
  kTensmithSizeMax = 5,
};

enum TensmithSizeRelation {
  kTensmithSizeEqual = 0,
  kTensmithSizeAtMost = 1,
};

/* The inputs come first. Only the last of them may be kTensmithOpTensors. */
enum TensmithOpKind {
  kTensmithOpTensor = 0,
  kTensmithOpOptionalTensor = 1,
  kTensmithOpTensors = 2,
  kTensmithOpBool = 3,
  kTensmithOpInt = 4,
  kTensmithOpFloat = 5,
  kTensmithOpString = 6,
  kTensmithOpInts = 7,
  kTensmithOpFloats = 8,
  kTensmithOpStrings = 9,
};

/* The items are int64_t (for a bool too), double or const char*. A scalar has `count` 1. */
typedef struct TensmithOpValue {
  int64_t count;
  const void* items;
} TensmithOpValue;

typedef struct TensmithOpParameter {
  const char* name;
  int64_t kind;
  const TensmithOpValue* default_value; /* Null for an input, and for a required attribute. */
} TensmithOpParameter;

/* One use of an op. During inference the inputs have no data, and their shapes hold TensmithSizes.
 * A kernel's tensors are contiguous and row-major, and aligned only to their elements. No output
 * shares memory with another tensor, and at least one has elements. */
typedef struct TensmithOpCall {
  int64_t struct_bytes;
  const struct TensmithOpHost* host;
  int64_t input_count;
  const DLTensor* const* inputs;     /* Null if omitted. Lists are flattened. */
  const TensmithOpValue* attributes; /* In the order of the parameters, defaults filled in. */
  /* The remaining members are for kernels only. */
  const DLTensor* outputs;
  void* stream;    /* On a device, the stream to launch on. The device is current. */
  int64_t threads; /* The maximum thread count of parallel_for. */
} TensmithOpCall;

/* Runs the tasks [begin, end). `reserved` is for the host. */
typedef void (*TensmithOpTasks)(const void* closure, int64_t begin, int64_t end, void* reserved);

/* A failing callback records its error and returns -1 or null; the op should then return -1. */
typedef struct TensmithOpHost {
  int64_t struct_bytes;
  /* `kind` names a Python exception. The first error of a call is kept. Always returns -1. */
  int32_t (*fail)(const TensmithOpCall* call, const char* kind, const char* message);

  /* For inference. Symbolic constraints are checked at run time. */
  int32_t (*combine)(const TensmithOpCall* call, int32_t operation, TensmithSize a, TensmithSize b,
                     TensmithSize* result);
  int32_t (*require)(const TensmithOpCall* call, int32_t relation, TensmithSize a, TensmithSize b,
                     const char* message);
  int32_t (*set_output)(const TensmithOpCall* call, int64_t output, DLDataType dtype, int32_t rank,
                        const TensmithSize* shape);

  /* For kernels. Returns 64-byte-aligned device memory, valid until the kernel completes. A task
   * cannot allocate. */
  void* (*allocate)(const TensmithOpCall* call, int64_t bytes);
  /* Runs `count` tasks on the runtime's threads, unless `cycles`, an estimate for all of them on
   * one core, is too small to amortize the dispatch. */
  int32_t (*parallel_for)(const TensmithOpCall* call, int64_t count, int64_t cycles,
                          TensmithOpTasks tasks, const void* closure);
} TensmithOpHost;

/* Returns 0, or -1 after an error has been recorded. Any number of threads may call it
 * concurrently. */
typedef int32_t (*TensmithOpFunction)(const void* context, const TensmithOpCall* call);

typedef struct TensmithOpKernel {
  const char* device; /* "cpu", "cuda", or the name of another device. */
  TensmithOpFunction run;
  const void* context;
} TensmithOpKernel;

/* The outputs must depend on the inputs and attributes alone: calls are subject to common
 * subexpression and dead code elimination. */
typedef struct TensmithOp {
  int64_t struct_bytes;
  const char* name; /* "namespace::name", where the namespace may contain dots. */
  const char* doc;  /* May be null. */
  int64_t version;  /* A model loads only with the version that it was compiled with. */
  int64_t parameter_count;
  const TensmithOpParameter* parameters;
  int64_t output_count;
  const char* const* output_names;
  TensmithOpFunction infer; /* Checks the inputs, and calls set_output for each output. */
  const void* infer_context;
  int64_t kernel_count;
  const TensmithOpKernel* kernels;
} TensmithOp;

typedef struct TensmithOpLibrary {
  int64_t struct_bytes;
  int64_t host_bytes; /* The bytes of TensmithOpHost that the ops use. */
  const char* error;  /* Null, or why the library cannot be used. */
  int64_t op_count;
  const TensmithOp* const* ops;
} TensmithOpLibrary;

/* The library's entry point. Everything that the result points to must live as long as the
 * process. */
__attribute__((visibility("default"))) const TensmithOpLibrary* TENSMITH_OPS_ENTRY(void);

#ifdef __cplusplus
}
#endif

#endif /* TENSMITH_OP_ABI_H_ */
