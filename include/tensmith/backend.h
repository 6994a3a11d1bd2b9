/* A backend executes subgraphs of a model, and tensmith compiles the rest. The backend NAME is a
 * library, libtensmith_backend_NAME.so, that exports `tensmith_backend`. At compile time and at
 * load time, it is searched for in TENSMITH_BACKEND_PATH, in the runtime's directory and, from
 * Python, by entry point.
 *
 * Structures with `struct_bytes` are append-only; `version` changes only if a member's meaning
 * does. Any thread may call any function. */
#ifndef TENSMITH_BACKEND_H_
#define TENSMITH_BACKEND_H_

#include <tensmith/ffi/c_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSMITH_BACKEND_SYMBOL "tensmith_backend"
#define TENSMITH_BACKEND_VERSION 1

typedef struct TensmithAttribute {
  const char* name;
  int64_t count;
  const int64_t* values;
} TensmithAttribute;

/* `operation` is one of these, or the name of another primitive, such as "input" or "reduce":
 *
 *   "matmul"       [batch..., rows..., k] by [batch..., k, n]; attribute "batch_rank".
 *   "convolution"  [n, c, space...] with [m, c / groups, window...]; "strides", "dilations",
 *                  "groups", "pad_before" and "pad_after".
 *   "arrange"      a transposition or a broadcast; "axes" has, for each axis of the operand, the
 *                  axis of the result that runs along it, or -1 for an axis of one element.
 *   "add", "mul", "max", "exp", ...  elementwise, on operands of the result's shape. */
typedef struct TensmithNode {
  int64_t struct_bytes;
  const char* operation;
  int64_t operand_count;
  const struct TensmithNode* const* operands;
  int64_t attribute_count;
  const TensmithAttribute* attributes;
  DLDataType dtype;
  int32_t rank;
  const int64_t* shape; /* -1 for an extent that is known only at run time. */
  int32_t user_count;   /* Consumer nodes, plus one if it is a model output. */
  int32_t is_constant;
  const double* uniform; /* The value of every element, or null if not a splat. */
} TensmithNode;

/* A node and its required layout: row-major after permuting its axes by `order`. */
typedef struct TensmithClaimedTensor {
  const TensmithNode* node;
  const int64_t* order; /* Null is the identity permutation. */
} TensmithClaimedTensor;

/* A subgraph that the backend computes from `inputs`. Interior nodes are removed unless they have
 * other consumers. */
typedef struct TensmithClaim {
  int64_t struct_bytes;
  int64_t input_count;
  const TensmithClaimedTensor* inputs;
  const int64_t* result_order;
  const char* recipe; /* Serialized config, stored in the model and passed to `prepare`. */
} TensmithClaim;

typedef struct TensmithBackend {
  int64_t struct_bytes;
  int64_t version;
  const char* device; /* The device of its tensors: "cpu", "cuda", etc. */

  /* Called with each node as `result`, in reverse topological order, so the largest match comes
   * first. `precision` is the type to which matmul and convolution operands may be rounded:
   * "float32", "tf32", "float16" or "bfloat16". Returns null to decline. The claim must stay valid
   * until the same thread's next call. */
  const TensmithClaim* (*claim)(const TensmithNode* result, const char* precision);

  /* Returns a packed function, or null after raising an error. The function takes DLTensors: the
   * inputs, the result, and a uint8 scratch buffer of `*scratch_bytes` bytes. On a device it must
   * enqueue its work on tensmith_ffi_stream(device); the device is current during both calls. */
  TensmithObject* (*prepare)(const char* recipe, DLDevice device, int64_t* scratch_bytes);

  /* May be null. Sets the CPU thread count for the calling thread's next call. */
  void (*use_threads)(int32_t threads);
} TensmithBackend;

#ifdef __cplusplus
}
#endif

#endif /* TENSMITH_BACKEND_H_ */
