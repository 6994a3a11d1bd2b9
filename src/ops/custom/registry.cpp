#include "ops/custom/registry.h"

#include <mutex>

#include "ops/custom/library_ops.h"
#include "support/errors.h"

namespace tensmith::user_ops {
namespace {

std::mutex mutex;

// Never destroyed: an operator may own Python objects, and the interpreter is finalized first.
std::map<std::string, Operator>& get_registry() {
  static auto& table = *new std::map<std::string, Operator>;
  return table;
}

void require_single_definition(const std::string& name, const std::optional<Operator>& first,
                               const std::optional<Operator>& second) {
  if (first && second)
    throw_invalid_input("the op {} is defined twice: by {} and by {}", name, first->source_location,
                        second->source_location);
}

std::optional<Operator> find_registered_operator(const std::string& name) {
  const auto it = get_registry().find(name);
  return it == get_registry().end() ? std::nullopt : std::optional(it->second);
}

}  // namespace

void register_operator(const std::string& name, Operator registered) {
  require_single_definition(name, find_library_operator(name, /*search_libraries=*/false),
                            registered);
  const std::lock_guard lock(mutex);
  require_single_definition(name, find_registered_operator(name), registered);
  get_registry().emplace(name, std::move(registered));
}

void unregister_operator(const std::string& name) {
  const std::lock_guard lock(mutex);
  get_registry().erase(name);
}

std::optional<Operator> find_operator(const std::string& name) {
  // Called before locking, since a package that it imports may register operators.
  const std::optional<Operator> loaded = find_library_operator(name, /*search_libraries=*/true);
  const std::lock_guard lock(mutex);
  const std::optional<Operator> registered = find_registered_operator(name);
  require_single_definition(name, registered, loaded);
  return registered ? registered : loaded;
}

}  // namespace tensmith::user_ops
