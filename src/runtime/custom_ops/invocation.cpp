#include "runtime/custom_ops/invocation.h"

namespace tensmith::runtime {

template <typename Service>
int32_t Invocation::dispatch_host_call(const TensmithOpCall* call, Service service) noexcept {
  auto& self = const_cast<Invocation&>(static_cast<const Invocation&>(*call));
  try {
    service(self);
    return 0;
  } catch (...) {
    if (!self.has_failed_.exchange(true)) self.error_ = std::current_exception();
    return -1;
  }
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constant.
constinit const TensmithOpHost Invocation::kHost = {
    .struct_bytes = sizeof(TensmithOpHost),
    .fail =
        [](const TensmithOpCall* call, const char* kind, const char* message) {
          return dispatch_host_call(call,
                                    [&](Invocation& self) { self.op_.throw_error(kind, message); });
        },
    .combine =
        [](const TensmithOpCall* call, int32_t operation, TensmithSize a, TensmithSize b,
           TensmithSize* result) {
          return dispatch_host_call(
              call, [&](Invocation& self) { *result = self.combine_sizes(operation, a, b); });
        },
    .require =
        [](const TensmithOpCall* call, int32_t relation, TensmithSize a, TensmithSize b,
           const char* message) {
          return dispatch_host_call(
              call, [&](Invocation& self) { self.require_relation(relation, a, b, message); });
        },
    .set_output =
        [](const TensmithOpCall* call, int64_t output, DLDataType dtype, int32_t rank,
           const TensmithSize* shape) {
          return dispatch_host_call(call, [&](Invocation& self) {
            if (rank < 0)
              self.throw_abi_violation("infers the negative rank " + std::to_string(rank));
            self.set_output(output, dtype, {shape, static_cast<size_t>(rank)});
          });
        },
    .allocate =
        [](const TensmithOpCall* call, int64_t bytes) {
          void* memory = nullptr;
          dispatch_host_call(call, [&](Invocation& self) { memory = self.allocate(bytes); });
          return memory;
        },
    .parallel_for =
        [](const TensmithOpCall* call, int64_t count, int64_t cycles, TensmithOpTasks tasks,
           const void* closure) {
          return dispatch_host_call(
              call, [&](Invocation& self) { self.parallel_for(count, cycles, tasks, closure); });
        },
};

Invocation::Invocation(const Op& op, const OpInputs& bound_inputs, const AttributeValues& values)
    : TensmithOpCall{.struct_bytes = sizeof(TensmithOpCall),
                     .host = &kHost,
                     .input_count = std::ssize(bound_inputs),
                     .inputs = bound_inputs.data(),
                     .attributes = values.data()},
      op_(op) {}

void Invocation::run(TensmithOpFunction function, const void* context) {
  const int32_t status = function(context, this);
  if (error_) std::rethrow_exception(error_);
  if (status != 0) throw_abi_violation("failed without an error message");
}

TensmithSize Invocation::combine_sizes(int32_t, TensmithSize, TensmithSize) {
  throw_abi_violation("calls combine outside shape inference");
}
void Invocation::require_relation(int32_t, TensmithSize, TensmithSize, const char*) {
  throw_abi_violation("calls require outside shape inference");
}
void Invocation::set_output(int64_t, DLDataType, std::span<const TensmithSize>) {
  throw_abi_violation("calls set_output outside shape inference");
}
void* Invocation::allocate(int64_t) {
  throw_abi_violation("calls allocate during shape inference");
}
void Invocation::parallel_for(int64_t, int64_t, TensmithOpTasks, const void*) {
  throw_abi_violation("calls parallel_for during shape inference");
}

void Invocation::throw_abi_violation(const std::string& violation) const {
  op_.throw_error("RuntimeError", op_.library() + " " + violation);
}

}  // namespace tensmith::runtime
