#include <map>

#include "codegen/codegen.h"
#include "codegen/llvm/emitters.h"
#include "support/errors.h"
#include "support/parallel_jobs.h"

namespace tensmith::codegen {
namespace {

struct KernelModule {
  const LlvmTarget* target;
  std::vector<const loop::Kernel*> kernels;
};

// Assigns unique kernel names and distributes the kernels round-robin over modules. Identical
// kernels of variants with the same CPU features are compiled once.
std::vector<KernelModule> partition_kernels(std::vector<Variant>& variants) {
  constexpr size_t kKernelsPerModule = 4;
  std::map<std::pair<std::vector<std::string>, std::string>, std::string> names;
  std::vector<KernelModule> modules;
  for (size_t index = 0; index < variants.size(); ++index) {
    auto& [target, program] = variants[index];
    std::vector<const loop::Kernel*> unique_kernels;
    for (loop::Kernel& kernel : program.kernels) {
      bool is_new = true;
      if (variants.size() > 1) {
        const std::string name = fmt::format("{}_v{}", std::exchange(kernel.name, ""), index);
        kernel.name = names.try_emplace({target.features, to_string(kernel)}, name).first->second;
        is_new = kernel.name == name;
      }
      if (is_new) unique_kernels.push_back(&kernel);
    }
    const size_t first = modules.size();
    const size_t count = (unique_kernels.size() + kKernelsPerModule - 1) / kKernelsPerModule;
    modules.resize(first + count, {&target});
    for (size_t i = 0; i < unique_kernels.size(); ++i)
      modules[first + i % count].kernels.push_back(unique_kernels[i]);
  }
  return modules;
}

}  // namespace

CodeDumps write_library(std::vector<Variant> variants, const LibraryOptions& options,
                        const std::filesystem::path& output) {
  for (const Variant& variant : variants) {
    internal_assert(std::ranges::equal(variant.program.weights, variants[0].program.weights,
                                       [](const ir::Weight& a, const ir::Weight& b) {
                                         return a.offset == b.offset &&
                                                a.constant.data == b.constant.data;
                                       }),
                    "all variants have the same weights");
  }

  // Module 0 holds the descriptor and the entry points.
  const std::vector<KernelModule> kernel_modules =
      options.device_code != nullptr && !options.device_code->is_native
          ? std::vector<KernelModule>()
          : partition_kernels(variants);
  auto compile_module_at = [&](size_t index) {
    const LlvmTarget& target =
        index == 0 ? variants.back().target : *kernel_modules[index - 1].target;
    return compile_module(target, options, [&](llvm::Module& module) {
      if (index == 0) return emit_descriptor(module, variants, options);
      for (const loop::Kernel* kernel : kernel_modules[index - 1].kernels)
        emit_kernel(module, *kernel, target);
    });
  };
  std::vector<CompiledModule> modules(kernel_modules.size() + 1);
  run_parallel_jobs(modules.size(), options.job_count,
                    [&](size_t index) { modules[index] = compile_module_at(index); });

  CodeDumps dumps;
  std::vector<std::string> objects;
  for (const CompiledModule& module : modules) {
    objects.push_back(output.string() + "." + std::to_string(objects.size()) + ".o");
    write_file(objects.back(), module.object);
    dumps.llvm_ir += module.dumps.llvm_ir;
    dumps.assembly += module.dumps.assembly;
  }
  link_library(objects, variants.back(), options, output);
  return dumps;
}

}  // namespace tensmith::codegen
