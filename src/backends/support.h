// Helpers shared by the vendor-library backends.
#pragma once

#include <dlfcn.h>
#include <tensmith/backend.h>
#include <tensmith/ffi.h>

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace tensmith::backends {

using IntVector = std::vector<int64_t>;

inline bool is_operation(const TensmithNode* node, std::string_view operation) {
  return node->operation == operation;
}

inline bool is_float32(const TensmithNode* node) {
  return node->dtype.code == kDLFloat && node->dtype.bits == 32;
}

inline IntVector get_attribute(const TensmithNode* node, std::string_view name) {
  for (const TensmithAttribute& item : std::span(node->attributes, node->attribute_count)) {
    if (item.name == name) return {item.values, item.values + item.count};
  }
  return {};
}

// If `node` broadcasts a vector along all axes but `axis`, returns that vector; otherwise null.
inline const TensmithNode* match_broadcast_vector(const TensmithNode* node, int axis) {
  if (!is_operation(node, "arrange") || node->shape[axis] < 1) return nullptr;
  IntVector axes = get_attribute(node, "axes");
  std::erase(axes, -1);
  return axes == IntVector{axis} ? node->operands[0] : nullptr;
}

// The claim is valid until this thread's next call.
inline const TensmithClaim* make_claim(std::vector<TensmithClaimedTensor> inputs,
                                       const int64_t* result_order, std::string config) {
  thread_local std::vector<TensmithClaimedTensor> stored_inputs;
  thread_local std::string stored_config;
  thread_local TensmithClaim claim;
  stored_inputs = std::move(inputs);
  stored_config = std::move(config);
  claim = {sizeof claim, std::ssize(stored_inputs), stored_inputs.data(), result_order,
           stored_config.c_str()};
  return &claim;
}

// Resolves `name` in `file`, loaded from the system search path or the CUDA toolkit.
inline void* load_vendor_function(const std::string& file, const char* name) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  const char* home = std::getenv("CUDA_HOME");
  if (library == nullptr) {
    const std::string directory = home != nullptr ? home : "/usr/local/cuda";
    library = dlopen((directory + "/lib64/" + file).c_str(), RTLD_NOW);
  }
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr)
    throw ffi::Error("OSError", "the model needs " + file + ": " + dlerror());
  return function;
}

// The function `name` of the library `file`, with the type that its header gives it.
#define TENSMITH_VENDOR(file, name)                                   \
  [] {                                                                \
    static const auto function = reinterpret_cast<decltype(&(name))>( \
        ::tensmith::backends::load_vendor_function(file, #name));     \
    return function;                                                  \
  }()

// Calls `create(&handle)`, and returns a shared_ptr whose deleter is `destroy`.
template <typename Object, typename Status, typename Create>
std::shared_ptr<Object> make_owned(Status (*destroy)(Object*), Create create) {
  Object* created = nullptr;
  create(&created);
  return {created, destroy};
}

// Caches one plan per shape. The cache is cleared when it is full.
template <typename Plan>
class PlanCache {
 public:
  template <typename Make>
  std::shared_ptr<const Plan> get_or_create(const IntVector& shape, Make make) {
    constexpr size_t kMaxPlans = 256;
    const std::lock_guard lock(mutex_);
    if (const auto it = plans_.find(shape); it != plans_.end()) return it->second;
    if (plans_.size() == kMaxPlans) plans_.clear();
    return plans_[shape] = std::make_shared<const Plan>(make());
  }

 private:
  std::mutex mutex_;
  std::map<IntVector, std::shared_ptr<const Plan>> plans_;
};

// TensmithBackend::prepare for a `Step` that is constructed from the config and runs on DLTensors.
template <typename Step>
TensmithObject* prepare_step(const char* config, DLDevice device, int64_t* scratch_bytes) {
  return ffi::detail::guard_pointer([&] {
    *scratch_bytes = Step::kScratchBytes;
    const auto step = std::make_shared<Step>(config, device);
    return ffi::Function([step](std::span<const ffi::AnyView> arguments) -> ffi::Any {
             std::vector<const DLTensor*> tensors;
             for (const ffi::AnyView& item : arguments)
               tensors.push_back(item.as<const DLTensor*>());
             step->run(tensors);
             return {};
           })
        .release();
  });
}

}  // namespace tensmith::backends
