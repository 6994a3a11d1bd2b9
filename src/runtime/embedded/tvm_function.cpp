// The model as the function `main` of apache-tvm-ffi. It returns its outputs, or writes to output
// arguments that follow the inputs.
#include "runtime/core/input_rules.h"
#include "runtime/core/model_call.h"
#include "runtime/core/system.h"
#include "runtime/core/tensors.h"
#include "runtime/embedded/this_model.h"
#include "tvm_values.h"

namespace tensmith::runtime {
namespace {

namespace tvm = ffi::tvm;

// A lazily resolved symbol of libtvm_ffi.so, which must be in the process's global scope.
template <typename Signature>
class HostFunction {
 public:
  constexpr explicit HostFunction(const char* name) : name_(name) {}

  template <typename... Arguments>
  auto operator()(Arguments... arguments) {
    if (address_.load<kRelaxed>() == nullptr) address_.store(libc::dlsym(nullptr, name_));
    return reinterpret_cast<Signature*>(address_.load<kRelaxed>())(arguments...);
  }

 private:
  const char* name_;
  Atomic<void*> address_;
};

struct ByteArray {
  const char* data;
  size_t size;
};

constinit HostFunction<void(const char*, const char*)> tvm_raise("TVMFFIErrorSetRaisedFromCStr");
constinit HostFunction<int(void*)> tvm_release("TVMFFIObjectDecRef");
constinit HostFunction<int(DLManagedTensorVersioned*, int32_t, int32_t, void**)> tvm_make_tensor(
    "TVMFFITensorFromDLPackVersioned");
constinit HostFunction<int(const ByteArray*, void**)> tvm_get_function("TVMFFIFunctionGetGlobal");
constinit HostFunction<int(void*, const tvm::Value*, int32_t, tvm::Value*)> tvm_call(
    "TVMFFIFunctionCall");

// The TVM FFI calling convention has no open or close, so the session lives from the first call
// until the library is unloaded.
Atomic<TensmithSession*> shared_session;
Atomic<int> calls_in_progress;

TensmithSession* open_shared_session(Error& error) {
  TensmithSession* existing = shared_session.load();
  if (existing != nullptr) return existing;
  TensmithSession* opened = TensmithSession::open(0, error);
  if (opened == nullptr || shared_session.compare_exchange(existing, opened)) return opened;
  delete opened;
  return existing;
}

// This also runs when the process exits, perhaps while another thread is in a call.
[[gnu::destructor]] void close_shared_session() {
  const TensmithSession* opened = shared_session.exchange(nullptr);
  if (calls_in_progress.load() == 0) delete opened;
}

int raise_in_tvm(const Error& error) {
  tvm_raise(error.kind(), error.message());
  return -1;
}

class TvmFfiCall final : public ModelCall {
 public:
  TvmFfiCall(LoadedModel& session, int32_t count)
      : ModelCall(session), count_(count), tensors_(count), results_(session.model.output_count) {
    for (int64_t i = 0; results_.data() != nullptr && i < get_output_count(); ++i) results_[i] = {};
  }
  ~TvmFfiCall() {
    for (int64_t i = 0; results_.data() != nullptr && i < get_output_count(); ++i) {
      if (results_[i].payload != nullptr) tvm_release(results_[i].payload);
    }
  }

  int run(const tvm::Value* arguments, tvm::Value* result) {
    if (tensors_.data() == nullptr || results_.data() == nullptr) return raise_in_tvm(error);
    for (int32_t i = 0; i < count_; ++i) {
      const auto& [type, unused, payload] = arguments[i];
      if (type != tvm::kTensor && type != tvm::kTensorView)
        return raise_in_tvm(error.raise("TypeError") << "argument " << i << " is not a tensor");
      tensors_[i] = type == tvm::kTensor ? &tvm::get_object_body<DLTensor>(payload)
                                         : static_cast<DLTensor*>(payload);
    }
    if (!ModelCall::run(tensors_.data(),
                        has_output_arguments() ? count_ - get_output_count() : count_))
      return raise_in_tvm(error);
    if (has_output_arguments()) return 0;
    if (get_output_count() != 1) return make_array(result);
    *result = results_[0];
    results_[0] = {};
    return 0;
  }

 private:
  int64_t get_output_count() const { return loaded_model().model.output_count; }
  bool has_output_arguments() const {
    return count_ == count_required_inputs(loaded_model().model) + get_output_count();
  }

  int make_array(tvm::Value* result) const {
    constexpr char kName[] = "ffi.Array";
    const ByteArray name{kName, sizeof kName - 1};
    void* function = nullptr;
    if (tvm_get_function(&name, &function) != 0) return -1;
    const int status = tvm_call(function, results_.data(), get_output_count(), result);
    tvm_release(function);
    return status;
  }

  // One allocation, freed by libc, holds header and data, so a tensor may outlive this library.
  void* allocate_output(int64_t output, const int64_t* shape) override {
    const TensmithPort& port = loaded_model().model.outputs[output];
    if (has_output_arguments())
      return bind_output(output, shape, tensors_[count_ - get_output_count() + output]);
    size_t header_bytes = sizeof(DLManagedTensorVersioned) + port.rank * sizeof(int64_t);
    header_bytes += -header_bytes % kCacheLineBytes;
    const size_t bytes = compute_allocation_bytes(port, shape);
    auto* managed = static_cast<DLManagedTensorVersioned*>(allocate_aligned(header_bytes + bytes));
    if (managed == nullptr) {
      error.raise_out_of_memory(bytes);
      return nullptr;
    }
    void* data = reinterpret_cast<char*>(managed) + header_bytes;
    __builtin_memcpy(managed + 1, shape, port.rank * sizeof(int64_t));
    *managed = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                .deleter = reinterpret_cast<void (*)(DLManagedTensorVersioned*)>(libc::free),
                .dl_tensor = {.data = data,
                              .device = {kDLCPU, 0},
                              .ndim = static_cast<int>(port.rank),
                              .dtype = get_storage_dtype(port),
                              .shape = reinterpret_cast<int64_t*>(managed + 1)}};
    results_[output].type = tvm::kTensor;
    if (tvm_make_tensor(managed, 0, 0, &results_[output].payload) == 0) return data;
    libc::free(managed);
    error.raise("RuntimeError") << "apache-tvm-ffi cannot create a tensor of "
                                << get_storage_dtype(port);
    return nullptr;
  }

  const int32_t count_;
  SmallBuffer<const DLTensor*> tensors_;
  SmallBuffer<tvm::Value> results_;
};

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] int __tvm_ffi_main(void* /*handle*/,
                                                             const tvm::Value* arguments,
                                                             int32_t count, tvm::Value* result) {
  calls_in_progress.fetch_add(1);
  Error error;
  TensmithSession* opened = open_shared_session(error);
  const int status = opened != nullptr
                         ? TvmFfiCall(opened->loaded_model, count).run(arguments, result)
                         : raise_in_tvm(error);
  calls_in_progress.fetch_add(-1);
  return status;
}

}  // namespace tensmith::runtime
