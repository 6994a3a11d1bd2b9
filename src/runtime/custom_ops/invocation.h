// The host's side of one call into an op's library.
#pragma once

#include <atomic>
#include <exception>

#include "runtime/custom_ops/op.h"

namespace tensmith::runtime {

// The base of shape inference and kernel execution, which override the host callbacks they support.
class Invocation : protected TensmithOpCall {
 public:
  // Throws the first error that the op or a callback has recorded.
  void run(TensmithOpFunction function, const void* context);

 protected:
  // `bound_inputs` must outlive this object.
  Invocation(const Op& op, const OpInputs& bound_inputs, const AttributeValues& values);
  ~Invocation() = default;

  virtual TensmithSize combine_sizes(int32_t operation, TensmithSize a, TensmithSize b);
  virtual void require_relation(int32_t relation, TensmithSize a, TensmithSize b,
                                const char* message);
  virtual void set_output(int64_t output, DLDataType dtype, std::span<const TensmithSize> shape);
  virtual void* allocate(int64_t bytes);
  virtual void parallel_for(int64_t count, int64_t cycles, TensmithOpTasks tasks,
                            const void* closure);

  // Reports a violation of the op ABI.
  [[noreturn]] void throw_abi_violation(const std::string& violation) const;

  const Op& op_;

 private:
  template <typename Service>
  static int32_t dispatch_host_call(const TensmithOpCall* call, Service service) noexcept;

  static const TensmithOpHost kHost;

  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;
};

}  // namespace tensmith::runtime
