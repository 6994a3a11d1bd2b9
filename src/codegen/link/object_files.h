// Writes and links a model's object files.
#pragma once

#include <filesystem>
#include <functional>

#include "codegen/codegen.h"

namespace llvm {
class Module;
}

namespace tensmith::codegen {

inline constexpr const char* kWeightsSection = ".lrodata";
inline constexpr const char* kWeightsSymbol = "tensmith_weights";

struct CompiledModule {
  std::string object;
  CodeDumps dumps;
};

// Optimizes and compiles the module that `emit_contents` populates. Thread-safe.
CompiledModule compile_module(const LlvmTarget& target, const LibraryOptions& options,
                              const std::function<void(llvm::Module&)>& emit_contents);

void write_file(const std::filesystem::path& path, std::string_view bytes);

// Weights are written directly to an ELF section, since LLVM would copy them several times. With
// kAbsent the section is SHT_NOBITS, so that the linker does not copy them either.
enum class WeightBytes { kPresent, kAbsent };
void write_weights_object(const std::filesystem::path& path, const ir::Program& program,
                          const LlvmTarget& target, WeightBytes bytes);
// Fills in the absent weights, which must be the library's last segment.
void insert_weights(const std::filesystem::path& library, const ir::Program& program);

// An empty shared library without DT_SONAME, so that the linker records its file name.
void write_empty_library(const std::filesystem::path& path, const LlvmTarget& target);

void link_library(const std::vector<std::string>& objects, const Variant& variant,
                  const LibraryOptions& options, const std::filesystem::path& output);

}  // namespace tensmith::codegen
