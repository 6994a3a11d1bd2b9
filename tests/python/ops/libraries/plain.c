/* One op in C, y = 2 * x. Each macro selects a variant of the library. */
#include <tensmith/op_abi.h>

#ifndef NAME
#define NAME "plain::twice"
#endif
#ifndef INPUT
#define INPUT "x"
#endif
#ifndef DEVICE
#define DEVICE "cpu"
#endif
#ifndef VERSION
#define VERSION 1
#endif
#ifndef MORE_ELEMENTS
#define MORE_ELEMENTS 0
#endif
#ifndef MORE_OP_BYTES
#define MORE_OP_BYTES 0
#endif
#ifndef MORE_HOST_BYTES
#define MORE_HOST_BYTES 0
#endif
#ifndef ENTRY
#define ENTRY TENSMITH_OPS_ENTRY
#endif

static int32_t infer_type(const void* context, const TensmithOpCall* call) {
  (void)context;
  const DLTensor* x = call->inputs[0];
  TensmithSize length = 0;
  if (x->ndim != 1) return call->host->fail(call, "ValueError", "x must be a vector");
  if (call->host->combine(call, kTensmithSizeAdd, x->shape[0], MORE_ELEMENTS, &length) != 0)
    return -1;
  return call->host->set_output(call, 0, x->dtype, 1, &length);
}

static int32_t run_kernel(const void* context, const TensmithOpCall* call) {
  (void)context;
  const float* x = (const float*)call->inputs[0]->data;
  float* y = (float*)call->outputs[0].data;
  for (int64_t i = 0; i < call->outputs[0].shape[0]; ++i) y[i] = 2 * x[i];
  return 0;
}

static const TensmithOpParameter kParameters[] = {{.name = INPUT, .kind = kTensmithOpTensor}};
static const char* const kOutputs[] = {"y"};
static const TensmithOpKernel kKernels[] = {{.device = DEVICE, .run = run_kernel}};
static const struct {
  TensmithOp base;
  int64_t future_field;
} kOp = {{.struct_bytes = (int64_t)sizeof(TensmithOp) + MORE_OP_BYTES,
          .name = NAME,
          .version = VERSION,
          .parameter_count = 1,
          .parameters = kParameters,
          .output_count = 1,
          .output_names = kOutputs,
          .infer = infer_type,
          .kernel_count = 1,
          .kernels = kKernels},
         0};
static const TensmithOp* const kOps[] = {&kOp.base};

const TensmithOpLibrary* ENTRY(void) {
  static const TensmithOpLibrary library = {.struct_bytes = sizeof library,
                                            .host_bytes = sizeof(TensmithOpHost) + MORE_HOST_BYTES,
                                            .op_count = 1,
                                            .ops = kOps};
  return &library;
}
