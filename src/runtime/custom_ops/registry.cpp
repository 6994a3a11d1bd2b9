#include "runtime/custom_ops/registry.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <mutex>
#include <sstream>

#include "library_file.h"

namespace tensmith::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntryPrefix = "tensmith_ops_v";

struct Registry {
  std::mutex mutex;
  std::map<decltype(ffi::LibraryFile::identity), std::list<Op>> libraries;
  std::map<std::string, const Op*> by_key;
  PackageLoader load_package;
};

// Never destroyed, since other threads may call ops while the process exits.
Registry& get_registry() {
  static auto& instance = *new Registry;
  return instance;
}

// PyTorch has no dots in a namespace, so there com.example is com_example.
std::string make_op_key(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

std::list<Op> read_ops(const std::string& path, const ffi::LibraryFile& file) {
  auto make_load_error = [&](const std::string& reason) {
    return ffi::Error("OSError", "cannot load " + path + ": " + reason, {});
  };
  const std::string version = std::to_string(TENSMITH_OPS_VERSION);
  const std::string symbol = std::string(kEntryPrefix) + version;
  if (std::ranges::count(file.defined_symbols, symbol) == 0) {
    for (const std::string& other : file.defined_symbols) {
      if (!other.starts_with(kEntryPrefix)) continue;
      throw make_load_error("it was built for version " + other.substr(kEntryPrefix.size()) +
                            " of the op interface, and this tensmith has version " + version +
                            "; build it again");
    }
    throw make_load_error("it is not a library of ops, which would export " + symbol);
  }
  const auto entry = reinterpret_cast<decltype(&TENSMITH_OPS_ENTRY)>(
      dlsym(ffi::open_library(path, file), symbol.c_str()));
  const TensmithOpLibrary* table = entry != nullptr ? entry() : nullptr;
  if (table == nullptr || table->struct_bytes < int64_t{sizeof *table})
    throw make_load_error("its table is null or its struct_bytes is too small");
  if (table->error != nullptr) throw make_load_error(table->error);
  if (table->host_bytes > int64_t{sizeof(TensmithOpHost)})
    throw make_load_error("it needs a newer tensmith");
  if (table->op_count <= 0 || table->ops == nullptr) throw make_load_error("it defines no ops");
  std::list<Op> ops;
  for (const TensmithOp* op : std::span(table->ops, table->op_count)) {
    if (op == nullptr) throw make_load_error("one of its ops is null");
    ops.emplace_back(*op, path);
  }
  return ops;
}

[[noreturn]] void throw_duplicate_op(const Op& first, const Op& second, bool is_one_library) {
  const bool was_rebuilt = !is_one_library && first.library() == second.library();
  throw ffi::Error("ValueError",
                   "the op " + second.name() + " is defined twice: by " + first.library() +
                       " and by " + second.library() +
                       (was_rebuilt ? ", which has changed since; start a new process" : ""),
                   {});
}

// Loads `path` if it exists and exports an op entry point.
void load_if_op_library(const fs::path& path) {
  if (std::error_code error_code; !fs::is_regular_file(path, error_code)) return;
  auto is_entry = [](const std::string& symbol) { return symbol.starts_with(kEntryPrefix); };
  if (std::ranges::any_of(ffi::read_library_file(path).defined_symbols, is_entry))
    load_op_library(path);
}

// In a Python environment, the runtime is site-packages/tensmith/lib/libtensmith_runtime.so.
fs::path get_site_packages_directory() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&get_site_packages_directory), &self);
  return fs::path(self.dli_fname).parent_path() / ".." / "..";
}

PackageLoader get_package_loader() {
  const std::lock_guard lock(get_registry().mutex);
  return get_registry().load_package;
}

}  // namespace

std::vector<const Op*> load_op_library(const std::string& path) {
  const ffi::LibraryFile file = ffi::read_library_file(path);
  std::list<Op> ops = read_ops(fs::weakly_canonical(path), file);
  Registry& registry = get_registry();
  const std::lock_guard lock(registry.mutex);
  if (!registry.libraries.contains(file.identity)) {
    std::map<std::string, const Op*> added;
    for (const Op& op : ops) {
      const auto [entry, is_new] = added.emplace(make_op_key(op.name()), &op);
      if (!is_new) throw_duplicate_op(*entry->second, op, true);
      if (const auto existing = registry.by_key.find(entry->first);
          existing != registry.by_key.end())
        throw_duplicate_op(*existing->second, op, false);
    }
    registry.libraries.emplace(file.identity, std::move(ops));
    registry.by_key.merge(added);
  }
  std::vector<const Op*> library_ops;
  for (const Op& op : registry.libraries.at(file.identity)) library_ops.push_back(&op);
  return library_ops;
}

std::vector<const Op*> list_loaded_ops() {
  const std::lock_guard lock(get_registry().mutex);
  std::vector<const Op*> ops;
  for (const auto& [key, op] : get_registry().by_key) ops.push_back(op);
  return ops;
}

const Op* find_loaded_op(const std::string& name) {
  const std::lock_guard lock(get_registry().mutex);
  const auto it = get_registry().by_key.find(make_op_key(name));
  return it == get_registry().by_key.end() ? nullptr : it->second;
}

const Op* find_op(const std::string& name, const std::string& file) {
  // This also prevents path traversal through an op name stored in a model.
  if (!is_op_name(name)) return nullptr;
  if (const Op* op = find_loaded_op(name)) return op;
  const std::string op_namespace = make_op_key(name.substr(0, name.find("::")));
  auto search_directory = [&](const fs::path& directory) {
    if (!file.empty()) load_if_op_library(directory / fs::path(file).filename());
    if (find_loaded_op(name) == nullptr)
      load_if_op_library(directory / ("lib" + op_namespace + ".so"));
  };

  const char* search_path = std::getenv("TENSMITH_OP_PATH");
  std::istringstream entries(search_path != nullptr ? search_path : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (std::error_code error_code; fs::is_directory(entry, error_code)) {
      search_directory(entry);
    } else if (fs::exists(entry, error_code)) {
      load_op_library(entry);
    }
    if (const Op* op = find_loaded_op(name)) return op;
  }
  if (const PackageLoader load = get_package_loader()) load(op_namespace);
  if (find_loaded_op(name) == nullptr)
    search_directory(get_site_packages_directory() / op_namespace / "lib");
  return find_loaded_op(name);
}

const Op& require_op(const std::string& name, const std::string& file) {
  if (const Op* op = find_op(name, file)) return *op;
  throw ffi::Error("FileNotFoundError",
                   "the op " + name + (file.empty() ? "" : ", from " + file + ",") +
                       " was not found in any library; install its package, load its library "
                       "first, or add the library to TENSMITH_OP_PATH",
                   {});
}

void set_package_loader(PackageLoader loader) {
  const std::lock_guard lock(get_registry().mutex);
  std::swap(get_registry().load_package, loader);
}

}  // namespace tensmith::runtime

std::vector<std::string> tensmith::load_ops(const std::string& path) {
  std::vector<std::string> names;
  for (const runtime::Op* op : runtime::load_op_library(path)) names.push_back(op->name());
  return names;
}
