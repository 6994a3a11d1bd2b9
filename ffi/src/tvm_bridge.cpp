#include "tvm_bridge.h"

#include <tensmith/ffi/tensor.h>

#include <bit>

#include "allocation.h"

namespace tensmith::ffi::tvm {
namespace {

// An owning TVM value.
class OwnedValue {
 public:
  explicit OwnedValue(Value adopted = {}) : value(adopted) {}
  OwnedValue(OwnedValue&& other) noexcept : value(other.release()) {}
  ~OwnedValue() {
    if (value.type >= kFirstObject) get_runtime().release(value.payload);
  }

  static OwnedValue retain(const Value& object) {
    get_runtime().retain(object.payload);
    return OwnedValue(object);
  }
  Value release() { return std::exchange(value, {}); }

  Value value;
};

void check_tvm_status(int status) {
  if (status == 0) return;
  OwnedValue error({kFirstObject});
  get_runtime().take_error(&error.value.payload);
  if (error.value.payload == nullptr) fail("RuntimeError", "an apache-tvm-ffi function failed");
  const auto& texts = get_object_body<TensmithText[2]>(error.value.payload);
  fail(detail::to_view(texts[0]), detail::to_view(texts[1]));
}

OwnedValue call_tvm(SafeCall call, void* handle, std::span<const Value> arguments) {
  OwnedValue result;
  check_tvm_status(call(handle, arguments.data(), std::ssize(arguments), &result.value));
  return result;
}

OwnedValue call_global(std::string_view name, std::span<const Value> arguments) {
  const TensmithText text = detail::to_text(name);
  OwnedValue function({kFunction});
  check_tvm_status(get_runtime().get_function(&text, &function.value.payload));
  if (function.value.payload == nullptr)
    fail("ImportError", "apache-tvm-ffi has no global function " + std::string(name));
  return call_tvm(get_runtime().call, function.value.payload, arguments);
}

std::span<const Value> as_tvm_values(const std::vector<OwnedValue>& owned) {
  return {reinterpret_cast<const Value*>(owned.data()), owned.size()};
}

const DLTensor* find_gpu_tensor(std::span<const AnyView> arguments) {
  for (const AnyView& argument : arguments) {
    const DLTensor* tensor = tensmith_ffi_tensor(&argument.value());
    if (tensor != nullptr && tensor->device.device_type != kDLCPU) return tensor;
  }
  return nullptr;
}

// ---- TVM values to tensmith values

Function wrap_tvm_function(SafeCall call, OwnedValue function, const char* name);
Any import_value(const Value& value);

Array import_sequence(const Value& sequence) {
  const auto items = get_object_body<TensmithText>(sequence.payload);
  std::vector<Any> imported;
  imported.reserve(items.size);
  for (const Value& item : std::span(reinterpret_cast<const Value*>(items.data), items.size)) {
    imported.push_back(import_value(item));
  }
  return Array(imported);
}

// TVM's map layout is private, so this uses its iterator functor.
Map import_map(const Value& map, const std::string& prefix) {
  enum Command { kKey, kValue, kAdvance };
  const auto size = import_value(call_global(prefix + "Size", {&map, 1}).value).as<size_t>();
  const auto iterator =
      import_value(call_global(prefix + "ForwardIterFunctor", {&map, 1}).value).as<Function>();
  std::vector<Map::OwnedEntry> entries;
  for (size_t i = 0; i < size; ++i) {
    entries.push_back({iterator(kKey), iterator(kValue)});
    iterator(kAdvance);
  }
  return Map(entries);
}

Any import_value(const Value& value) {
  const std::string_view small(reinterpret_cast<const char*>(&value.payload), value.small_size);
  switch (value.type) {
    case kRawString: return static_cast<const char*>(value.payload);
    case kRawBytes: return Bytes(detail::to_view(*static_cast<TensmithText*>(value.payload)));
    case kSmallString: return small;
    case kSmallBytes: return Bytes(small);
    case kString: return detail::to_view(get_object_body<TensmithText>(value.payload));
    case kBytes: return Bytes(detail::to_view(get_object_body<TensmithText>(value.payload)));
    case kFunction:
      return wrap_tvm_function(get_runtime().call, OwnedValue::retain(value), nullptr);
    case kShape: {
      const auto sizes = get_object_body<TensmithText>(value.payload);
      return Shape(std::span(reinterpret_cast<const int64_t*>(sizes.data), sizes.size));
    }
    case kTensor:
      return Tensor::wrap(get_object_body<DLTensor>(value.payload), OwnedValue::retain(value));
    case kArray:
    case kList: return import_sequence(value);
    case kMap: return import_map(value, "ffi.Map");
    case kDict: return import_map(value, "ffi.Dict");
    default:
      if (value.type <= kTensmithTensorView) return AnyView(std::bit_cast<TensmithValue>(value));
      fail("TypeError", "an apache-tvm-ffi value of type index " + std::to_string(value.type) +
                            " has no counterpart in tensmith");
  }
}

// ---- tensmith values to TVM values

OwnedValue export_value(const AnyView& view);
int handle_tvm_call(void* function, const Value* arguments, int32_t count, Value* result);

OwnedValue export_container(std::string_view constructor, std::span<const AnyView> items) {
  std::vector<OwnedValue> exported;
  exported.reserve(items.size());
  for (const AnyView& item : items) exported.push_back(export_value(item));
  return call_global(constructor, as_tvm_values(exported));
}

OwnedValue export_value(const AnyView& view) {
  const TensmithValue& value = view.value();
  OwnedValue result;
  if (view.is_string() || view.is_bytes()) {
    const TensmithText text = tensmith_ffi_text(&value);
    check_tvm_status((view.is_string() ? get_runtime().make_string : get_runtime().make_bytes)(
        &text, &result.value));
    return result;
  }
  switch (value.type) {
    case kTensmithTensor:
      check_tvm_status(
          get_runtime().make_tensor(view.as<Tensor>().to_dlpack(), 0, 0, &result.value.payload));
      result.value.type = kTensor;
      return result;
    case kTensmithFunction:
      check_tvm_status(get_runtime().make_function(
          tensmith_ffi_retain(value.object), handle_tvm_call,
          [](void* function) { tensmith_ffi_release(static_cast<TensmithObject*>(function)); },
          &result.value.payload));
      result.value.type = kFunction;
      return result;
    case kTensmithShape: return export_container("ffi.Shape", view.as<Array>().items());
    case kTensmithArray: return export_container("ffi.Array", view.as<Array>().items());
    case kTensmithMap: {
      const auto* map = reinterpret_cast<const TensmithMap*>(value.object);
      return export_container("ffi.Map", detail::as_views(map->items, 2 * map->size));
    }
    // TVM compares all 16 bytes of a value, so the half of the payload that is unused must be 0.
    case kTensmithDType:
      result.value.type = value.type;
      std::memcpy(static_cast<void*>(&result.value.payload), &value.dtype, sizeof value.dtype);
      return result;
    default:
      if (value.type <= kTensmithTensorView) return OwnedValue({value.type, 0, value.pointer});
      fail("TypeError", std::string(view.type_name()) + " has no counterpart in apache-tvm-ffi");
  }
}

// ---- Calls

// Sets TVM's current stream to tensmith's for one call.
class TvmStreamScope {
 public:
  explicit TvmStreamScope(DLDevice device) : device_(device) {
    check_tvm_status(get_runtime().set_stream(device.device_type, device.device_id,
                                              current_stream(device), &previous_));
  }
  TvmStreamScope(const TvmStreamScope&) = delete;
  ~TvmStreamScope() {
    get_runtime().set_stream(device_.device_type, device_.device_id, previous_, nullptr);
  }

 private:
  DLDevice device_;
  void* previous_ = nullptr;
};

Any convert_and_call_tvm(SafeCall call, void* handle, std::span<const AnyView> arguments) {
  std::vector<Tensor> strided_tensors;
  std::vector<OwnedValue> exported;
  exported.reserve(arguments.size());
  for (AnyView argument : arguments) {
    // TVM dereferences `strides` without a null check.
    if (argument.type() == kTensmithTensorView && argument.value().tensor->strides == nullptr) {
      argument =
          &strided_tensors.emplace_back(Tensor::wrap(*argument.value().tensor, 0)).dl_tensor();
    }
    exported.push_back(export_value(argument));
  }
  std::optional<TvmStreamScope> stream;
  if (const DLTensor* tensor = find_gpu_tensor(arguments)) stream.emplace(tensor->device);
  return import_value(call_tvm(call, handle, as_tvm_values(exported)).value);
}

Function wrap_tvm_function(SafeCall call, OwnedValue function, const char* name) {
  return Function(
      [call, function = std::move(function)](std::span<const AnyView> arguments) {
        return convert_and_call_tvm(call, function.value.payload, arguments);
      },
      {.name = name}, {});
}

OwnedValue call_tensmith(TensmithObject* function, std::span<const Value> arguments) {
  std::vector<Any> owned_arguments;
  std::vector<AnyView> views;
  views.reserve(arguments.size());
  for (const Value& argument : arguments) {
    if (argument.type <= kTensmithTensorView) {
      views.emplace_back(std::bit_cast<TensmithValue>(argument));
    } else {
      views.push_back(owned_arguments.emplace_back(import_value(argument)));
    }
  }
  std::optional<StreamScope> stream;
  if (const DLTensor* tensor = find_gpu_tensor(views)) {
    const DLDevice device = tensor->device;
    stream.emplace(device, get_runtime().get_stream(device.device_type, device.device_id));
  }
  return export_value(Function::from_value(detail::make_object_value(function)).call(views));
}

// Moves the pending tensmith error to TVM's error slot.
int forward_error_to_tvm() {
  const Runtime* tvm_api = find_runtime();
  if (tvm_api == nullptr) return -1;
  const Error error(Adopt{tensmith_ffi_take_error()});
  tvm_api->raise(reinterpret_cast<TensmithErrorObject*>(error.handle())->kind.data, error.what());
  return -1;
}

int handle_tvm_call(void* function, const Value* arguments, int32_t count, Value* result) {
  const int status = guard([&] {
    *result = call_tensmith(static_cast<TensmithObject*>(function), {arguments, arguments + count})
                  .release();
  });
  return status == 0 ? 0 : forward_error_to_tvm();
}

}  // namespace

Function wrap_entry_point(const std::string& name, void* address) {
  return wrap_tvm_function(reinterpret_cast<SafeCall>(address), OwnedValue(), name.c_str());
}

TENSMITH_FFI_API int tensmith_ffi_serve_tvm(TensmithExport exported, const void* arguments,
                                            int32_t count, void* result) {
  const Object function(Adopt{exported()});
  if (!function) return forward_error_to_tvm();
  return handle_tvm_call(function.handle(), static_cast<const Value*>(arguments), count,
                         static_cast<Value*>(result));
}

}  // namespace tensmith::ffi::tvm
