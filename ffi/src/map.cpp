// Maps: pairs in the order of insertion, with a hash index beside them.
#include <tensmith/ffi/containers.h>

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "allocation.h"

namespace tensmith::ffi {
namespace {

int32_t get_key_type(const TensmithValue& key) {
  if (detail::is_string(key)) return kTensmithString;
  return detail::is_bytes(key) ? kTensmithBytes : key.type;
}

std::span<const TensmithValue> get_array_items(const TensmithValue& array) {
  const auto* body = reinterpret_cast<const TensmithArray*>(array.object);
  return {body->items, body->size};
}

// The bytes that distinguish two keys of one type, other than arrays.
std::string_view get_key_bytes(const TensmithValue& key) {
  const auto* payload = reinterpret_cast<const char*>(&key.integer);
  switch (get_key_type(key)) {
    case kTensmithNone: return {};
    case kTensmithDType: return {payload, sizeof(DLDataType)};
    case kTensmithString:
    case kTensmithBytes: return detail::get_text(key);
    case kTensmithShape: {
      const auto* shape = reinterpret_cast<const TensmithShape*>(key.object);
      return {reinterpret_cast<const char*>(shape->sizes), shape->rank * sizeof(int64_t)};
    }
    default: return {payload, sizeof key.integer};
  }
}

struct KeyHash {
  size_t operator()(const TensmithValue& key) const {
    if (key.type != kTensmithArray) return std::hash<std::string_view>()(get_key_bytes(key));
    size_t hash = 1;
    for (const TensmithValue& item : get_array_items(key)) hash = hash * 31 + (*this)(item);
    return hash;
  }
};

struct KeyEqual {
  bool operator()(const TensmithValue& a, const TensmithValue& b) const {
    if (get_key_type(a) != get_key_type(b)) return false;
    if (a.type == kTensmithArray)
      return std::ranges::equal(get_array_items(a), get_array_items(b), *this);
    return get_key_bytes(a) == get_key_bytes(b);
  }
};

struct IndexedMap : TensmithMap {
  std::vector<Any> owned;
  std::unordered_map<TensmithValue, size_t, KeyHash, KeyEqual> value_indices;
};

const IndexedMap* as_indexed(const TensmithObject* object) {
  return static_cast<const IndexedMap*>(reinterpret_cast<const TensmithMap*>(object));
}

}  // namespace

TENSMITH_FFI_API TensmithObject* tensmith_ffi_map_create(const TensmithValue* items, size_t size) {
  return guard_pointer([&] {
    auto map = std::make_unique<IndexedMap>();
    map->header = {1, kTensmithMap, 0, [](TensmithObject* self) { delete as_indexed(self); }};
    map->owned.reserve(2 * size);
    map->value_indices.reserve(size);
    for (size_t i = 0; i < size; ++i) {
      Any key = AnyView(items[2 * i]);
      const auto [entry, is_new] = map->value_indices.emplace(key.value(), map->owned.size() + 1);
      if (is_new) {
        map->owned.push_back(std::move(key));
        map->owned.emplace_back();
      }
      map->owned[entry->second] = AnyView(items[2 * i + 1]);
    }
    map->items = detail::as_values(map->owned.data());
    map->size = map->value_indices.size();
    return &map.release()->header;
  });
}

TENSMITH_FFI_API const TensmithValue* tensmith_ffi_map_find(const TensmithObject* map,
                                                            const TensmithValue* key) {
  const IndexedMap* indexed = as_indexed(map);
  const auto it = indexed->value_indices.find(*key);
  return it == indexed->value_indices.end() ? nullptr : &indexed->items[it->second];
}

}  // namespace tensmith::ffi
