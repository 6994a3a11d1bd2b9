/* Runs one variant of a compiled model using only the model ABI. Every allocation is adjacent to
 * a guard page, below it in the first call and above it in the second, to trap invalid accesses.
 *
 *   guarded_host LIBRARY VARIANT < inputs > outputs
 *
 * Each tensor is its int64 extents and then its elements. A failed call exits with status 4. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tensmith/model_abi.h>
#include <unistd.h>

enum { kMaxRank = 32, kAlignment = 64 };

typedef struct Tensor {
  int64_t shape[kMaxRank];
  size_t bytes;
  void* data;
} Tensor;

struct TensmithRun {
  const TensmithHost* host;
  const TensmithModel* model;
  Tensor* outputs;
};

static int is_guard_below;

static size_t round_to_pages(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes / page + 1) * page;
}

static void* allocate(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = round_to_pages(bytes);
  char* start = mmap(NULL, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || mprotect(start + page, usable, PROT_READ | PROT_WRITE) != 0) abort();
  return memset(start + page + (is_guard_below ? 0 : usable - bytes), 0xff, bytes);
}

static size_t align_bytes(size_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

static const void* copy_read_only(const void* data, size_t bytes, size_t capacity) {
  char* copy = memcpy(allocate(capacity), data, bytes);
  const size_t usable = round_to_pages(capacity);
  if (mprotect(is_guard_below ? copy : copy + capacity - usable, usable, PROT_READ) != 0) abort();
  return copy;
}

static void* allocate_elements(Tensor* tensor, const TensmithPort* port) {
  tensor->bytes = (port->type_bits + 7) / 8;
  for (int axis = 0; axis < port->rank; ++axis) tensor->bytes *= tensor->shape[axis];
  return tensor->data = allocate(tensor->bytes);
}

static void* allocate_output(TensmithRun* call, int64_t output, const int64_t* shape) {
  const TensmithPort* port = &call->model->outputs[output];
  memcpy(call->outputs[output].shape, shape, port->rank * sizeof(int64_t));
  return allocate_elements(&call->outputs[output], port);
}

static void* allocate_aligned(TensmithRun* call, int64_t bytes) {
  (void)call;
  return allocate(align_bytes(bytes));
}

/* The process exits after two calls, so memory is not freed. */
static void release(TensmithRun* call, void* memory) {
  (void)call;
  (void)memory;
}

/* Tasks may run in any order. */
static int64_t launch(TensmithRun* call, const TensmithLaunch* work) {
  void* scratch = allocate_aligned(call, work->scratch_bytes);
  for (int64_t task = work->tasks; task > 0; --task) {
    work->kernel(work->arguments, task - 1, task, scratch);
  }
  return 1;
}

static void fail(TensmithRun* call, int64_t failure, const char* message, int64_t value) {
  (void)call;
  fputs(message, stderr);
  if (failure == kTensmithBadIndex) fprintf(stderr, ": %" PRId64, value);
}

static void read_exactly(void* data, size_t bytes) {
  if (fread(data, 1, bytes, stdin) != bytes) abort();
}

int main(int argc, char** argv) {
  void* library = argc == 3 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (library == NULL) {
    fprintf(stderr, "%s\n", argc == 3 ? dlerror() : "name a library and a variant");
    return 1;
  }
  const TensmithModel* model = dlsym(library, TENSMITH_MODEL_SYMBOL);
  Tensor* tensors = allocate(model->input_count * sizeof(Tensor));
  const void** inputs = (const void**)allocate(model->input_count * sizeof(void*));
  int64_t* sizes = allocate(model->size_count * sizeof(int64_t));
  for (int i = 0; i < model->input_count; ++i) {
    const TensmithPort* port = &model->inputs[i];
    Tensor* input = &tensors[i];
    read_exactly(input->shape, port->rank * sizeof(int64_t));
    allocate_elements(input, port);
    read_exactly(input->data, input->bytes);
    for (int axis = 0; axis < port->rank; ++axis) {
      if (port->shape[axis].variable >= 0) sizes[port->shape[axis].variable] = input->shape[axis];
    }
  }

  const TensmithHost host = {.allocate_output = allocate_output,
                             .allocate = allocate_aligned,
                             .release = release,
                             .launch = launch,
                             .fail = fail};
  TensmithRun call = {&host, model, allocate(model->output_count * sizeof(Tensor))};
  const TensmithVariant* variant = &model->variants[strtol(argv[2], NULL, 10)];
  for (is_guard_below = 1; is_guard_below >= 0; --is_guard_below) {
    for (int i = 0; i < model->input_count; ++i)
      inputs[i] = copy_read_only(tensors[i].data, tensors[i].bytes, tensors[i].bytes);
    const void* weights =
        copy_read_only(model->weights, model->weight_bytes, align_bytes(model->weight_bytes));
    if (variant->run(&call, inputs, sizes, weights) != 0) return 4;
  }
  for (int i = 0; i < model->output_count; ++i) {
    fwrite(call.outputs[i].shape, sizeof(int64_t), model->outputs[i].rank, stdout);
    fwrite(call.outputs[i].data, 1, call.outputs[i].bytes, stdout);
  }
  return 0;
}
