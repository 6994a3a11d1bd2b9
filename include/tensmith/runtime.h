// Runs compiled models. It needs neither the compiler, LLVM nor Python.
//
//   const auto model = tensmith::Model::load("model.so");
//   const std::vector<tensmith::ffi::Tensor> outputs = model.run({&input.dl_tensor()});
//
// Errors are thrown as tensmith::ffi::Error.
#pragma once

#include <tensmith/ffi/tensor.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace tensmith {

struct Dimension {
  int64_t size;      // -1 when it is known only at run time.
  std::string text;  // The size, its name, or the formula for it.
};

struct TensorSpec {
  std::string name;
  DLDataType dtype;
  std::vector<Dimension> shape;
};

// An output that is fed back as the next call's input, by index. See tensmith/session.h.
struct StateBinding {
  size_t input;
  size_t output;
  bool grows;  // Append-only along axis 0; the output may then alias the input.
};

// The storage dtype of an input or output. A sub-byte element is stored in the low bits of one
// uint8, whereas DLPack's sub-byte types are packed.
constexpr DLDataType storage_dtype(DLDataType dtype) {
  return dtype.bits < 8 ? DLDataType{kDLUInt, 8, 1} : dtype;
}

// One kernel launch of a profiled call.
struct KernelTime {
  std::string kernel;
  std::string nodes;  // `source_nodes`, joined for display.
  std::string argument_shapes;
  int64_t operations;
  double seconds;
  double start;  // In seconds, from the start of the call.
  // Minimum memory traffic, each byte counted once.
  int64_t weight_bytes;
  int64_t data_bytes;
  std::vector<std::string> source_nodes;  // The model's nodes that it computes.
  double peak_speedup;  // The factor by which its algorithm can exceed the peak FMA throughput.
};

struct LoadOptions {
  int threads = 0;
  int device_index = 0;
  bool verify = true;  // Whether to compare the library with its checksums, if it has any.
};

// Copies share the loaded library, which is unloaded with the last of them. Any number of threads
// may call one model concurrently, and so may the child of a fork.
class __attribute__((visibility("default"))) Model {
 public:
  using Inputs = std::span<const DLTensor* const>;
  using Outputs = std::span<const DLTensor* const>;
  // Returns the buffer for an output, once its shape is known.
  using OutputAllocator = std::function<void*(size_t output, std::span<const int64_t> shape)>;

  // A library is native code: load only those you trust. With `threads` at 0, the model uses one
  // for each core that the affinity mask and the CPU quota allow. A model for a device runs on the
  // one that holds its inputs, or else on device `device_index`.
  static Model load(const std::string& path, int threads = 0, int device_index = 0);
  static Model load(const std::string& path, const LoadOptions& options);
  static int default_threads();

  [[nodiscard]] const std::vector<TensorSpec>& inputs() const;
  // Inputs with a default. A call may pass them after inputs(), with null for the default.
  [[nodiscard]] const std::vector<TensorSpec>& optional_inputs() const;
  [[nodiscard]] const std::vector<TensorSpec>& outputs() const;
  [[nodiscard]] const std::vector<StateBinding>& states() const;  // In the order of the inputs.
  // The row-major elements that the state at this index of states() starts from, or null for zeros.
  [[nodiscard]] const void* get_initial_state(size_t state_index) const;
  // The indices of the inputs that must start at offset 0 of their storage. A DLTensor does not
  // record that, so the caller checks this.
  [[nodiscard]] std::vector<int64_t> get_zero_offset_inputs() const;
  [[nodiscard]] std::string name() const;
  [[nodiscard]] std::string target() const;
  // The backends that run at least one step of the model.
  [[nodiscard]] std::vector<std::string> get_backends() const;
  // Declares the functions with which a C program runs the library, without this runtime.
  [[nodiscard]] std::string c_header() const;
  // Whether the compiler proved that each row of the outputs, along axis 0, depends only on that
  // row of the inputs.
  [[nodiscard]] bool has_independent_rows() const;
  [[nodiscard]] int threads() const;
  // Whether every call is estimated to finish within microseconds.
  [[nodiscard]] bool is_brief() const;

  // Inputs come in the model's order, may be strided, and are only read.
  [[nodiscard]] std::vector<ffi::Tensor> run(Inputs inputs) const;
  [[nodiscard]] std::vector<ffi::Tensor> run(std::initializer_list<const DLTensor*> inputs) const {
    return run(Inputs(inputs.begin(), inputs.size()));
  }
  // Puts a new tensor into each of `outputs`.
  void run(Inputs inputs, std::span<ffi::Tensor> outputs) const;
  // Writes into your own tensors, which must be contiguous, have the outputs' exact shapes, and not
  // alias each other or, except for append-only state, the inputs.
  void run_into(Inputs inputs, Outputs outputs) const;
  void run_into(std::initializer_list<const DLTensor*> inputs,
                std::initializer_list<const DLTensor*> outputs) const {
    run_into(Inputs(inputs.begin(), inputs.size()), Outputs(outputs.begin(), outputs.size()));
  }
  // Overload for output shapes that are known only during the call.
  void run_into(Inputs inputs, const OutputAllocator& allocate) const;
  // Runs once, and returns the launches in order.
  [[nodiscard]] std::vector<KernelTime> profile(Inputs inputs) const;

  struct State;

 private:
  explicit Model(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace tensmith
