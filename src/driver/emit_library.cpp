#include <tensmith/runtime.h>

#include "codegen/codegen.h"
#include "driver/pipeline.h"
#include "runtime/loader/library_checksums.h"

namespace tensmith::driver {
namespace {

bool has_dot_products(const loop::StatementBlock& block) {
  return std::ranges::any_of(block, [](const loop::Instruction& instruction) {
    if (const auto* loop = std::get_if<loop::For>(&instruction.operation))
      return has_dot_products(loop->body);
    if (const auto* branch = std::get_if<loop::If>(&instruction.operation))
      return has_dot_products(branch->then_block) || has_dot_products(branch->else_block);
    return std::holds_alternative<loop::Dot>(instruction.operation);
  });
}

void write_variants(Pipeline& pipeline, std::vector<codegen::Variant> variants,
                    const codegen::gpu::DeviceCode* device_code,
                    const std::filesystem::path& output) {
  const Options& options = pipeline.options;
  // Devices, backends and custom ops need the full runtime.
  const bool embed_runtime =
      options.mode == Mode::kModel && device_code == nullptr && options.target.backends.empty() &&
      std::ranges::none_of(variants[0].program.steps,
                           [](const ir::Step& step) { return step.external.has_value(); });
  const codegen::LibraryOptions library{.target_text = options.target.text,
                                        .name = options.name,
                                        .embed_runtime = embed_runtime,
                                        .has_independent_rows = pipeline.has_independent_rows,
                                        .job_count = Model::default_threads(),
                                        .link_command = options.link_command,
                                        .dump_llvm_ir = options.dump_stages.contains("llvm"),
                                        .dump_assembly = options.dump_stages.contains("assembly"),
                                        .device_code = device_code,
                                        .initial_states = options.initial_states,
                                        .input_layouts = options.input_layouts,
                                        .input_rules = options.input_rules};
  const codegen::CodeDumps dumps = pipeline.run_pass(
      "write_library", [&] { return write_library(std::move(variants), library, output); });
  runtime::write_checksums(output);
  pipeline.record_dump("llvm", dumps.llvm_ir);
  pipeline.record_dump("assembly", dumps.assembly);
}

}  // namespace

void emit_library(Pipeline& pipeline, const CpuTarget& target,
                  const std::filesystem::path& output) {
  const ir::Program& program = pipeline.report.program;
  const bool needs_dot_products = std::ranges::any_of(
      program.kernels, [](const loop::Kernel& kernel) { return has_dot_products(kernel.body); });
  std::vector<codegen::Variant> variants;
  for (auto [code, info] : target.variants) {
    if (!needs_dot_products) code.remove_dot_product_features();
    // A tuning config specifies tile sizes in vector registers.
    if (info.vector_bytes == target.variants[0].info.vector_bytes)
      info.tuning_space = &pipeline.tuning_space;
    if (variants.empty()) {
      variants.push_back({code, program});
    } else if (code != variants.back().target) {
      variants.push_back({code, pipeline.schedule_variant(info)});
    }
  }
  const codegen::gpu::DeviceCode native_code{.kind = target.native_device, .is_native = true};
  write_variants(pipeline, std::move(variants),
                 target.native_device.empty() ? nullptr : &native_code, output);
}

void emit_library(Pipeline& pipeline, const GpuTarget& target,
                  const std::filesystem::path& output) {
  const ir::Program& program = pipeline.report.program;
  if (pipeline.options.dump_stages.contains("source"))
    pipeline.record_dump("source", generate_device_source(program, target.code));
  const codegen::gpu::DeviceCode device_code = pipeline.run_pass("compile_for_device", [&] {
    return compile_for_device(program, target.code, Model::default_threads());
  });
  pipeline.record_dump("registers", device_code.log);
  write_variants(pipeline, {{target.host, program}}, &device_code, output);
}

}  // namespace tensmith::driver
