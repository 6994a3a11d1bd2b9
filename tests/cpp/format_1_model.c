/* A model as the first release wrote it: y = 2 * x, for float32[n]. Every later runtime must run
 * it, so it has its own copy of that release's structures, and must never be brought up to date. */
#include <stdint.h>

#ifndef FORMAT_VERSION
#define FORMAT_VERSION 1
#endif
#ifndef HOST_BYTES
#define HOST_BYTES 40
#endif

typedef struct {
  int64_t size, variable;
  const char* text;
} Dimension;

typedef struct {
  const char* name;
  int32_t type_code, type_bits;
  int64_t rank;
  const Dimension* shape;
} Port;

typedef struct {
  const char *kernel, *nodes, *argument_shapes;
} Step;

typedef struct {
  void (*kernel)(const void* arguments, int64_t begin, int64_t end, void* scratch);
  const void* arguments;
  int64_t step, tasks, scratch_bytes, cycles, operations;
} Launch;

typedef struct Host Host;
typedef const Host* const* Call;

struct Host {
  void* (*allocate_output)(Call call, int64_t output, const int64_t* shape);
  void* (*allocate)(Call call, int64_t bytes);
  void (*release)(Call call, void* memory);
  int64_t (*launch)(Call call, const Launch* launch);
  void (*fail)(Call call, int64_t failure, const char* message, int64_t value);
};

typedef struct {
  const char* cpu_features;
  int64_t step_count;
  const Step* steps;
  int64_t cycles;
  int32_t (*run)(Call call, const void* const* inputs, const int64_t* sizes, const void* weights);
} Variant;

typedef struct {
  int64_t format_version, model_bytes, host_bytes;
  const char *target, *name, *c_header;
  int64_t input_count;
  const Port* inputs;
  int64_t output_count;
  const Port* outputs;
  int64_t size_count, weight_bytes;
  const void* weights;
  int64_t variant_count;
  const Variant* variants;
} Model;

typedef struct {
  const float *x, *factor;
  float* y;
} Arguments;

static void scale(const void* arguments, int64_t begin, int64_t end, void* scratch) {
  const Arguments* given = arguments;
  float* factor = scratch;
  *factor = *given->factor;
  for (int64_t i = begin; i < end; ++i) given->y[i] = *factor * given->x[i];
}

static int32_t run(Call call, const void* const* inputs, const int64_t* sizes,
                   const void* weights) {
  const Host* host = *call;
  if (sizes[0] == 13) {
    host->fail(call, 1, "unlucky", 13);
    return -1;
  }
  host->release(call, host->allocate(call, 100));
  const Arguments arguments = {inputs[0], weights, host->allocate_output(call, 0, sizes)};
  const Launch launch = {scale, &arguments, 0, sizes[0], 64, sizes[0], 7};
  return arguments.y != 0 && host->launch(call, &launch) != 0 ? 0 : -1;
}

static const Dimension kInputShape = {-1, 0, "n"}, kOutputShape = {-1, -1, "n"};
static const Port kInput = {"x", 2, 32, 1, &kInputShape}, kOutput = {"y", 2, 32, 1, &kOutputShape};
static const Step kStep = {"scale", "Mul", "float32[n]"};
static const Variant kVariants[] = {{"from_the_future", 0, 0, -1, 0}, {"", 1, &kStep, -1, run}};
static const float kFactor = 2;

/* What follows the structure is no part of it, and must not be taken for later members. */
__attribute__((visibility("default"))) const struct {
  Model model;
  int64_t neighbours[8];
} tensmith_model = {{FORMAT_VERSION, sizeof(Model), HOST_BYTES, "llvm", "twice", "", 1, &kInput, 1,
                     &kOutput, 1, sizeof kFactor, &kFactor, 2, kVariants},
                    {-1, -1, -1, -1, -1, -1, -1, -1}};
