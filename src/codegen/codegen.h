// Turns a Program into a shared library, with LLVM and lld inside this process.
#pragma once

#include <filesystem>
#include <map>

#include "codegen/gpu/device_code.h"
#include "codegen/target.h"
#include "ir/graph/input_rules.h"
#include "ir/program/program.h"

namespace tensmith::codegen {

// The model, scheduled for one CPU feature level.
struct Variant {
  LlvmTarget target;
  ir::Program program;
};

struct LibraryOptions {
  std::string target_text;
  std::string name;
  // Links in the runtime core, so that C programs and apache-tvm-ffi can run the library.
  bool embed_runtime = true;
  bool has_independent_rows = false;
  int job_count = 1;
  // A compiler driver and its options, to link with instead of lld.
  std::vector<std::string> link_command;
  bool dump_llvm_ir = false;
  bool dump_assembly = false;
  // For a device, the kernels of the only variant. Unless they are native, LLVM compiles only the
  // host code.
  const gpu::DeviceCode* device_code = nullptr;
  // By input name, the states that do not start as zeros.
  std::map<std::string, ir::Constant> initial_states;
  std::map<std::string, int64_t> input_layouts;  // By input name, a TensmithLayoutRequirement.
  const ir::InputRules* input_rules = nullptr;
};

struct CodeDumps {
  std::string llvm_ir;
  std::string assembly;
};

// The variants share their weights, and the library runs the first that the CPU supports. Object
// files are left next to `output`, which should be in a temporary directory.
CodeDumps write_library(std::vector<Variant> variants, const LibraryOptions& options,
                        const std::filesystem::path& output);

}  // namespace tensmith::codegen
