// Runs a model that was compiled with state, and carries that state from each call to the next.
//
//   tensmith::Session session(model);
//   const std::vector<tensmith::ffi::Tensor> outputs = session.run({&tokens.dl_tensor()});
#pragma once

#include <tensmith/runtime.h>

namespace tensmith {

// Copies share the state. Calls from several threads are serialized.
class __attribute__((visibility("default"))) Session {
 public:
  // A PyTorch buffer starts from its exported value, and other state as zeros. Dynamic sizes come
  // from the first call's inputs, or else are 0.
  explicit Session(Model model);

  // Takes the non-state inputs and returns the non-state outputs, in model order. A failed call
  // leaves the state unchanged.
  [[nodiscard]] std::vector<ffi::Tensor> run(Model::Inputs inputs) const;
  [[nodiscard]] std::vector<ffi::Tensor> run(std::initializer_list<const DLTensor*> inputs) const {
    return run(Model::Inputs(inputs.begin(), inputs.size()));
  }

  // Both copy the tensor. `state_index` indexes Model::states(). A state with a dynamic size does
  // not exist before it is set or run.
  [[nodiscard]] ffi::Tensor state(size_t state_index) const;
  void set_state(size_t state_index, const DLTensor& tensor) const;
  // Keeps the first `rows` of each state, all of which must be append-only.
  void truncate(int64_t rows) const;
  // Resets every state to its initial value.
  void reset() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace tensmith
