// Ownership and names of values; strings, shapes and arrays.
#include <tensmith/ffi/any.h>

#include <algorithm>

#include "allocation.h"

namespace tensmith::ffi {
namespace {

void destroy_array(TensmithObject* object) {
  const auto* array = reinterpret_cast<const TensmithArray*>(object);
  for (size_t i = 0; i < array->size; ++i) tensmith_ffi_release_value(&array->items[i]);
  std::free(object);
}

}  // namespace

TENSMITH_FFI_API int tensmith_ffi_own(const TensmithValue* value, TensmithValue* owned) {
  if (value->type == kTensmithTensorView) {
    return tensmith_ffi_raise("TypeError", "a DLTensor* cannot outlive the call; use a Tensor");
  }
  if (value->type == kTensmithStringView || value->type == kTensmithBytesView) {
    const int32_t type = value->type == kTensmithStringView ? kTensmithString : kTensmithBytes;
    TensmithObject* copy = tensmith_ffi_string_create(type, value->text, value->extra);
    if (copy == nullptr) return -1;
    *owned = detail::make_object_value(copy);
    return 0;
  }
  if (value->type >= kTensmithFirstObject) tensmith_ffi_retain(value->object);
  *owned = *value;
  return 0;
}

TENSMITH_FFI_API const char* tensmith_ffi_type_name(const TensmithValue* value) {
  switch (value->type) {
    case kTensmithNone: return "None";
    case kTensmithInt: return "int";
    case kTensmithBool: return "bool";
    case kTensmithFloat: return "float";
    case kTensmithPointer: return "c_void_p";
    case kTensmithDType: return "DType";
    case kTensmithDevice: return "Device";
    case kTensmithTensorView: return "a borrowed DLTensor*";
    case kTensmithStringView:
    case kTensmithString: return "str";
    case kTensmithBytesView:
    case kTensmithBytes: return "bytes";
    case kTensmithError: return "Error";
    case kTensmithFunction: return "Function";
    case kTensmithShape: return "Shape";
    case kTensmithTensor: return "Tensor";
    case kTensmithArray: return (value->object->flags & kTensmithTuple) != 0 ? "tuple" : "list";
    case kTensmithMap: return "dict";
    case kTensmithModule: return "Module";
    case kTensmithClass: return "type";
    case kTensmithInstance: return reinterpret_cast<TensmithInstance*>(value->object)->type->name;
    default: return "an unknown value";
  }
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_string_create(int32_t type, const char* data,
                                                            size_t size) {
  return guard_pointer([&] {
    auto* string = allocate_object<TensmithString>(type, compute_array_bytes(size, 1) + 1);
    string->text = TrailingStorage(string).copy_string({data, size});
    return &string->header;
  });
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_shape_create(const int64_t* sizes, size_t rank) {
  return guard_pointer([&] {
    auto* shape =
        allocate_object<TensmithShape>(kTensmithShape, compute_array_bytes(rank, sizeof(int64_t)));
    auto* copy = TrailingStorage(shape).reserve<int64_t>(rank);
    std::copy_n(sizes, rank, copy);
    shape->sizes = copy;
    shape->rank = rank;
    return &shape->header;
  });
}

TENSMITH_FFI_API TensmithObject* tensmith_ffi_array_create(const TensmithValue* items,
                                                           size_t size) {
  return guard_pointer([&] {
    auto* array = allocate_object<TensmithArray>(
        kTensmithArray, compute_array_bytes(size, sizeof *items), destroy_array);
    auto* owned = TrailingStorage(array).reserve<TensmithValue>(size);
    array->items = owned;
    array->size = 0;
    Object holder(Adopt{&array->header});
    for (; array->size < size; ++array->size) {
      owned[array->size] = detail::own_value(items[array->size]);
    }
    return holder.release();
  });
}

}  // namespace tensmith::ffi
