/* The ABI between a compiled model and its host runtime. A model is one ELF library that exports
 * `tensmith_model`, plain data that can be read before any of its code runs. Threads, memory and
 * errors reach its code only through a TensmithHost.
 *
 * Released models must stay readable: TensmithModel and TensmithHost are append-only, and the other
 * structures never change. docs/reference/formats.md has the rules. */
#ifndef TENSMITH_MODEL_ABI_H_
#define TENSMITH_MODEL_ABI_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSMITH_MODEL_SYMBOL "tensmith_model"
#define TENSMITH_MODEL_FORMAT_VERSION 2

typedef struct TensmithDimension {
  int64_t size;     /* -1 when it is known only at run time. */
  int64_t variable; /* For a dynamic dimension of an input, its index in `sizes`; else -1. */
  const char* text;
} TensmithDimension;

/* An input or an output. Its elements are contiguous and row-major. */
typedef struct TensmithPort {
  const char* name;
  int32_t type_code; /* DLPack's. */
  int32_t type_bits; /* An element of under 8 bits is stored in the low bits of one byte. */
  int64_t rank;
  const TensmithDimension* shape;
} TensmithPort;

/* One launch of a kernel, as a profile shows it. */
typedef struct TensmithStep {
  const char* kernel;
  const char* nodes;
  const char* argument_shapes;
} TensmithStep;

typedef struct TensmithStepDetails {
  int64_t source_node_count;
  const char* const* source_nodes; /* TensmithStep.nodes joins these for display. */
  /* The factor by which the kernel's algorithm can exceed the processor's peak FMA throughput. */
  double peak_speedup;
} TensmithStepDetails;

/* Runs the tasks [begin, end). `scratch` is per-thread. */
typedef void (*TensmithKernel)(const void* arguments, int64_t begin, int64_t end, void* scratch);

typedef struct TensmithLaunch {
  TensmithKernel kernel;
  const void* arguments;
  int64_t step;
  int64_t tasks;
  int64_t scratch_bytes; /* Per thread; 64-byte aligned and a multiple of 64. */
  int64_t cycles;        /* An estimate, for one core. */
  int64_t operations;
  int64_t weight_bytes; /* Weight bytes read, each counted once. */
  int64_t data_bytes;   /* All other bytes read or written, each counted once. */
} TensmithLaunch;

enum TensmithFailure {
  kTensmithBadSizes = 0, /* The inputs' sizes violate a shape constraint. */
  kTensmithBadIndex = 1, /* An index in the data is out of range. */
};

/* The state of one call. Its first member is a pointer to its TensmithHost. */
typedef struct TensmithRun TensmithRun;

/* A null result means that the host has recorded an error; the model then returns immediately. */
typedef struct TensmithHost {
  void* (*allocate_output)(TensmithRun* call, int64_t output, const int64_t* shape);
  /* Aligned to 64 bytes. Unreleased memory is reclaimed when the call ends. */
  void* (*allocate)(TensmithRun* call, int64_t bytes);
  void (*release)(TensmithRun* call, void* memory); /* Ignores null. */
  /* Returns 1 when every task has run, or 0 after recording an error. */
  int64_t (*launch)(TensmithRun* call, const TensmithLaunch* launch);
  void (*fail)(TensmithRun* call, int64_t failure, const char* message, int64_t value);
  /* Only a model for a device uses these two, since its code cannot access device memory. `read`
   * copies to the host, and synchronizes. They return what `launch` does. */
  int64_t (*copy)(TensmithRun* call, void* to, const void* from, int64_t bytes);
  int64_t (*read)(TensmithRun* call, void* to, const void* from, int64_t bytes);
  /* Only a model with unseeded random operators uses this, once in a call. It stores 64 random
   * bits in `seed`, and returns what `launch` does. */
  int64_t (*draw_random_seed)(TensmithRun* call, int64_t* seed);
} TensmithHost;

/* The model's code for one kind of CPU. */
typedef struct TensmithVariant {
  const char* cpu_features; /* Required CPU features, space-separated. */
  int64_t step_count;
  const TensmithStep* steps;
  int64_t cycles; /* An estimate for one call on one core, or -1 when it depends on sizes. */
  /* Returns 0, or -1 after an error has been recorded. */
  int32_t (*run)(TensmithRun* call, const void* const* inputs, const int64_t* sizes,
                 const void* weights);
} TensmithVariant;

/* An image of the format "native" is an array of these, which ends with a null name. */
typedef struct TensmithNativeKernel {
  const char* name;
  TensmithKernel run;
} TensmithNativeKernel;

/* A kernel binary or source, in a format that a device loads. */
typedef struct TensmithImage {
  const char* format;   /* Such as "cubin", "ptx", "opencl-c" or "native". */
  int64_t architecture; /* The minimum architecture, such as 80 for sm_80; or 0. */
  const void* bytes;    /* NUL-terminated. */
  int64_t byte_count;
} TensmithImage;

typedef struct TensmithImages {
  int64_t count;
  const TensmithImage* images;
} TensmithImages;

/* How a step is launched on a device, where a task is a block of threads and a TensmithLaunch has
 * no `kernel`: the TensmithStep names it. */
typedef struct TensmithDeviceStep {
  int64_t module;
  int64_t threads;
  int64_t size_count; /* A launch's arguments are sizes and then pointers, 8 bytes each. */
  int64_t pointer_count;
  int64_t has_scratch; /* If set, the host appends a pointer to scratch for all blocks. */
  /* If `check_count` > 0, the host replaces the pointer argument at this index with the address of
   * two zeroed words. A failed check writes its 1-based ID and the invalid index there. */
  int64_t status_pointer;
  int64_t check_count;
  const char* const* checks;
} TensmithDeviceStep;

typedef struct TensmithDeviceProgram {
  const char* kind; /* The name of a device table. */
  int64_t module_count;
  const TensmithImages* modules;
  const TensmithDeviceStep* steps;
} TensmithDeviceProgram;

typedef struct TensmithOffloadTensor {
  int32_t type_code;
  int32_t type_bits;
  int64_t rank;
} TensmithOffloadTensor;

/* A step that a backend or a custom op executes. Its launch's arguments are the extents of all its
 * tensors, and then their addresses. */
typedef struct TensmithOffload {
  int64_t step;
  const char* backend; /* Its name; an op's has "::" in it. */
  const char* recipe;
  int64_t tensor_count; /* The inputs, and then the results. */
  const TensmithOffloadTensor* tensors;
} TensmithOffload;

/* An output that is fed back as the next call's input. If `grows` is set, it is append-only: the
 * input with more rows along axis 0. It may then alias the input, and only the new rows are
 * written. */
typedef struct TensmithState {
  int64_t input;
  int64_t output;
  int64_t grows;
} TensmithState;

/* The CRC-32C of bytes that start at `offset` from the TensmithChecksums. */
typedef struct TensmithRangeChecksum {
  int64_t offset;
  int64_t byte_count;
  uint64_t crc;
} TensmithRangeChecksum;

/* It is alone in its section, so that it can be found without the descriptor that it protects. */
#define TENSMITH_CHECKSUMS_SECTION ".tensmith.checksums"
/* Holds each variant's `cpu_features`. No checksum covers it: a corrupt name counts as absent. */
#define TENSMITH_CPU_FEATURES_SECTION ".tensmith.cpu_features"

typedef struct TensmithChecksums {
  TensmithRangeChecksum code;
  TensmithRangeChecksum constants;
  TensmithRangeChecksum weights;
  uint64_t file_sum; /* Of the file's sections before relocation, without the weights. */
  uint64_t own_crc;  /* Of the members above. */
} TensmithChecksums;

/* The value of an optional input that a call omits. It has the type and rank of its port. */
typedef struct TensmithDefault {
  const void* data;
  const int64_t* shape;
} TensmithDefault;

/* If `input` has the extent 1 on `axis`, the host broadcasts it to the extent that `source_input`
 * has on `source_axis`. */
typedef struct TensmithBroadcast {
  int64_t input;
  int64_t axis;
  int64_t source_input;
  int64_t source_axis;
} TensmithBroadcast;

/* PyTorch's as_strided reads the memory of a tensor, whereas a model sees only its values. So the
 * host rejects an input whose memory is not laid out as it was during export. */
enum TensmithLayoutRequirement {
  kTensmithAnyLayout = 0,
  kTensmithContiguous = 1,
  kTensmithContiguousAtStorageStart = 2, /* Its storage offset, where it has one, must be 0 too. */
};

typedef struct TensmithModel {
  int64_t format_version;
  int64_t model_bytes; /* Of this structure. Later members are absent and read as zero. */
  int64_t host_bytes;  /* The bytes of TensmithHost that the code uses. */
  const char* target;
  const char* name;
  const char* c_header; /* Declares the library's C functions; empty if it has none. */
  int64_t input_count;
  const TensmithPort* inputs;
  int64_t output_count;
  const TensmithPort* outputs;
  int64_t size_count; /* Of distinct dynamic sizes among the inputs. */
  int64_t weight_bytes;
  const void* weights;
  int64_t variant_count;
  const TensmithVariant* variants; /* Best first: run the first whose features the CPU has. */
  /* Null for the CPU. Otherwise there is one variant, and all its pointers are the device's. */
  const TensmithDeviceProgram* device;
  int64_t offload_count;
  const TensmithOffload* offloads;
  int64_t state_count;
  const TensmithState* states;
  /* 1 if the compiler proved that each row of the outputs, along axis 0, depends only on that row
   * of the inputs. */
  int64_t has_independent_rows;
  const TensmithChecksums* checksums; /* May be null. */
  /* For each state, the row-major elements that a session starts from, or null for zeros. The whole
   * table is null if all states start as zeros; otherwise `format_version` is at least 2. */
  const void* const* initial_states;
  /* For each input, its TensmithLayoutRequirement. Null if no input has one. */
  const int64_t* input_layouts;
  /* Input rules. A host that ignores them needs every input, with exactly the shape of its port. */
  int64_t default_count; /* The number of trailing optional inputs. */
  const TensmithDefault* defaults;
  int64_t vector_scalar_count;
  const int64_t* vector_scalars; /* The inputs of rank 0 that also accept the shape [1]. */
  int64_t broadcast_count;
  const TensmithBroadcast* broadcasts;
  const TensmithStepDetails* step_details; /* By step, for all variants. May be null. */
} TensmithModel;

#ifdef __cplusplus
}
#endif

#endif /* TENSMITH_MODEL_ABI_H_ */
