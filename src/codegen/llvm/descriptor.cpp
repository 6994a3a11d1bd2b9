// Writes the constant structures of tensmith/model_abi.h, member by member in their order.
#include <llvm/IR/Module.h>
#include <tensmith/model_abi.h>

#include "codegen/c_header.h"
#include "codegen/llvm/emitters.h"
#include "support/containers.h"

namespace tensmith::codegen {
namespace {

using llvm::Constant;

Constant* create_private_global(llvm::Module& module, Constant* value) {
  auto* global = new llvm::GlobalVariable(module, value->getType(), true,
                                          llvm::GlobalValue::PrivateLinkage, value);
  global->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
  return global;
}

class DescriptorWriter {
 public:
  DescriptorWriter(llvm::Module& module, const std::vector<Variant>& variants)
      : module_(module),
        variants_(variants),
        program_(variants[0].program),
        b_(module.getContext()) {}

  Constant* emit_model(const LibraryOptions& options) {
    const ir::Routine& main = program_.main;
    const gpu::DeviceCode* code = options.device_code;
    const ir::InputRules rules =
        options.input_rules != nullptr ? *options.input_rules : ir::InputRules();
    const std::vector<Constant*> offloaded = emit_offloads();
    // A runtime of format 1 would ignore initial_states and input_layouts, and give wrong results.
    return create_struct(
        {create_int64(options.initial_states.empty() && options.input_layouts.empty() ? 1 : 2),
         create_int64(sizeof(TensmithModel)),
         create_int64(get_host_bytes(code != nullptr)),
         create_string(options.target_text),
         create_string(options.name),
         create_string(options.embed_runtime
                           ? generate_c_header(program_, options.name, rules.defaults.size())
                           : ""),
         create_int64(main.inputs.size()),
         emit_tensor_specs(main.inputs, true),
         create_int64(main.outputs.size()),
         emit_tensor_specs(main.outputs, false),
         create_int64(program_.sizes.size()),
         create_int64(program_.get_weight_bytes()),
         declare_weights(),
         create_int64(variants_.size()),
         create_array(
             map(variants_,
                 [&](const Variant& variant) { return emit_variant(variant, code != nullptr); })),
         code != nullptr ? emit_device_program(*code) : create_array({}),
         create_int64(offloaded.size()),
         create_array(offloaded),
         create_int64(program_.states.size()),
         create_array(map(program_.states,
                          [&](const ir::StateBinding& state) {
                            return create_struct({create_int64(state.input),
                                                  create_int64(state.output),
                                                  create_int64(state.is_append_only ? 1 : 0)});
                          })),
         create_int64(options.has_independent_rows ? 1 : 0),
         reserve_checksums(),
         emit_initial_states(options.initial_states),
         emit_input_layouts(options.input_layouts),
         create_int64(rules.defaults.size()),
         create_array(map(rules.defaults, [&](const auto& value) { return emit_default(value); })),
         create_int64(rules.vector_scalars.size()),
         create_array(map(rules.vector_scalars, [&](int input) { return create_int64(input); })),
         create_int64(rules.broadcasts.size()),
         create_array(
             map(rules.broadcasts, [&](const auto& rule) { return emit_broadcast(rule); })),
         emit_step_details()});
  }

 private:
  // The smallest TensmithHost prefix that the code needs, for compatibility with older runtimes.
  size_t get_host_bytes(bool is_for_device) const {
    if (uses_random_seed(program_)) return sizeof(TensmithHost);
    return is_for_device ? offsetof(TensmithHost, draw_random_seed) : offsetof(TensmithHost, copy);
  }

  Constant* emit_variant(const Variant& variant, bool is_for_device) {
    const ir::Program& program = variant.program;
    ir::SymInt cycles = 0;
    const auto steps = map(program.steps, [&](const ir::Step& step) {
      cycles += step.cost;
      return create_struct({create_string(program.kernels[step.kernel].name),
                            create_string(join(step.source_nodes, ", ")),
                            create_string(step.argument_shapes)});
    });
    const bool may_loop = std::ranges::any_of(program.main.actions, [](const ir::Action& action) {
      return std::holds_alternative<ir::RunControl>(action);
    });
    std::string required_features = join(variant.target.features, " ");
    if (variant.target.requires_exact_cpu) required_features += " " + variant.target.cpu;
    return create_struct(
        {move_to_section(create_string(required_features), TENSMITH_CPU_FEATURES_SECTION),
         create_int64(steps.size()), create_array(steps),
         create_static_extent(may_loop || is_for_device ? -1 : cycles),
         emit_entry(module_, program, is_for_device)});
  }

  Constant* emit_step_details() {
    auto create_table = [&](const std::vector<Constant*>& items) {
      Constant* table = create_array(items);
      if (!items.empty())
        table->setName("step_details");  // Lets tools/diff_codegen drop it, as it does names.
      return table;
    };
    return create_table(map(program_.steps, [&](const ir::Step& step) {
      const auto nodes =
          map(step.source_nodes, [&](const auto& node) { return create_string(node); });
      return create_struct({create_int64(nodes.size()), create_table(nodes),
                            llvm::ConstantFP::get(b_.getDoubleTy(), step.peak_speedup)});
    }));
  }

  Constant* emit_initial_states(const std::map<std::string, ir::Constant>& values) {
    if (values.empty()) return create_array({});
    return create_array(map(program_.states, [&](const ir::StateBinding& state) {
      const auto it = values.find(program_.main.inputs[state.input].name);
      if (it == values.end()) return create_array({});
      return create_string(
          {reinterpret_cast<const char*>(it->second.data.get()), it->second.bytes});
    }));
  }

  Constant* emit_input_layouts(const std::map<std::string, int64_t>& layouts) {
    if (layouts.empty()) return create_array({});
    return create_array(map(program_.main.inputs, [&](const ir::NamedType& input) {
      const auto it = layouts.find(input.name);
      return create_int64(it != layouts.end() ? it->second : int64_t{kTensmithAnyLayout});
    }));
  }

  Constant* emit_native_module() {
    auto kernels = map(program_.kernels, [&](const loop::Kernel& kernel) {
      return create_struct({create_string(kernel.name), declare_kernel(module_, kernel)});
    });
    const size_t bytes = kernels.size() * sizeof(TensmithNativeKernel);
    kernels.push_back(create_struct({create_array({}), create_array({})}));
    return create_struct(
        {create_int64(1),
         create_array({create_struct({create_string("native"), create_int64(0),
                                      create_array(kernels), create_int64(bytes)})})});
  }

  Constant* emit_device_program(const gpu::DeviceCode& code) {
    auto modules = map(code.modules, [&](const std::vector<gpu::ModuleImage>& images) {
      return create_struct(
          {create_int64(images.size()),
           create_array(map(images, [&](const gpu::ModuleImage& image) {
             // A cubin is an ELF file, whose headers the driver reads in place.
             auto* bytes = llvm::cast<llvm::GlobalVariable>(create_string(image.bytes));
             bytes->setAlignment(llvm::Align(16));
             return create_struct({create_string(image.format), create_int64(image.architecture),
                                   bytes, create_int64(image.bytes.size())});
           }))});
    });
    if (code.is_native) modules = {emit_native_module()};
    const auto steps = map(program_.steps, [&](const ir::Step& step) {
      const loop::Kernel& kernel = program_.kernels[step.kernel];
      const bool has_scratch =
          !code.is_native && std::ranges::any_of(kernel.buffers, [](const loop::Buffer& buffer) {
            return buffer.scratch_elements.has_value();
          });
      const auto status =
          std::ranges::find(step.pointers, ir::Pointer::Space::kStatus, &ir::Pointer::space);
      return create_struct(
          {create_int64(code.is_native ? 0 : code.kernel_module_indices[step.kernel]),
           create_int64(kernel.thread_count), create_int64(step.sizes.size()),
           create_int64(step.pointers.size()), create_int64(has_scratch ? 1 : 0),
           create_int64(status - step.pointers.begin()), create_int64(step.checks.size()),
           create_array(
               map(step.checks, [&](const std::string& check) { return create_string(check); }))});
    });
    return create_array({create_struct({create_string(code.kind), create_int64(modules.size()),
                                        create_array(modules), create_array(steps)})});
  }

  Constant* emit_default(const ir::InputDefault& value) {
    auto* data = llvm::cast<llvm::GlobalVariable>(create_string(
        {reinterpret_cast<const char*>(value.elements.data.get()), value.elements.bytes}));
    data->setAlignment(llvm::Align(64));
    return create_struct({data, create_array(map(value.shape, [&](int64_t extent) {
                            return create_int64(extent);
                          }))});
  }

  Constant* emit_broadcast(const ir::InputBroadcast& rule) {
    return create_struct({create_int64(rule.input), create_int64(rule.axis),
                          create_int64(rule.source_input), create_int64(rule.source_axis)});
  }

  std::vector<Constant*> emit_offloads() {
    std::vector<Constant*> records;
    for (size_t step = 0; step < program_.steps.size(); ++step) {
      const auto& call = program_.steps[step].external;
      if (!call) continue;
      const auto tensors = map(call->tensors, [&](const ir::TensorType& type) {
        return create_struct({b_.getInt32(static_cast<int>(type.dtype.kind)),
                              b_.getInt32(type.dtype.bits), create_int64(type.shape.size())});
      });
      records.push_back(create_struct({create_int64(step), create_string(call->op.backend),
                                       create_string(call->op.serialized_config),
                                       create_int64(tensors.size()), create_array(tensors)}));
    }
    return records;
  }

  Constant* create_int64(int64_t value) { return b_.getInt64(value); }
  Constant* create_static_extent(const ir::SymInt& value) {
    return create_int64(value.is_constant() ? value.value() : -1);
  }
  Constant* create_string(std::string_view value) { return create_string_constant(module_, value); }
  Constant* create_struct(llvm::ArrayRef<Constant*> members) {
    return llvm::ConstantStruct::getAnon(b_.getContext(), members);
  }

  Constant* create_array(const std::vector<Constant*>& items) {
    if (items.empty()) return Constant::getNullValue(b_.getPtrTy());
    return create_private_global(
        module_,
        llvm::ConstantArray::get(llvm::ArrayType::get(items[0]->getType(), items.size()), items));
  }

  static Constant* move_to_section(Constant* global, const char* section) {
    auto* variable = llvm::cast<llvm::GlobalVariable>(global);
    variable->setSection(section);
    variable->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::None);  // Prevents merging.
    return variable;
  }

  // They are computed after linking, by runtime::write_checksums.
  Constant* reserve_checksums() {
    const std::vector<Constant*> words(sizeof(TensmithChecksums) / sizeof(int64_t),
                                       create_int64(0));
    return move_to_section(create_array(words), TENSMITH_CHECKSUMS_SECTION);
  }

  Constant* declare_weights() {
    auto* global = new llvm::GlobalVariable(
        module_, b_.getInt8Ty(), true, llvm::GlobalValue::ExternalLinkage, nullptr, kWeightsSymbol);
    global->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return global;
  }

  Constant* emit_tensor_specs(const std::vector<ir::NamedType>& tensors, bool are_inputs) {
    return create_array(map(tensors, [&](const ir::NamedType& tensor) {
      const auto shape = map(tensor.type.shape, [&](const ir::SymInt& extent) {
        const auto size = std::ranges::find(program_.sizes, extent);
        const bool is_variable = are_inputs && size != program_.sizes.end();
        return create_struct({create_static_extent(extent),
                              create_int64(is_variable ? size - program_.sizes.begin() : -1),
                              create_string(to_string(extent))});
      });
      return create_struct(
          {create_string(tensor.name), b_.getInt32(static_cast<int>(tensor.type.dtype.kind)),
           b_.getInt32(tensor.type.dtype.bits), create_int64(shape.size()), create_array(shape)});
    }));
  }

  llvm::Module& module_;
  const std::vector<Variant>& variants_;
  const ir::Program& program_;  // For properties common to all variants.
  llvm::IRBuilder<> b_;
};

// Exports a function of src/runtime/embedded/c_functions.cpp under the model's prefix. The thunk is
// a tail call, which preserves argument and result registers for any signature.
void export_c_function(llvm::Module& module, const std::string& prefix, const std::string& name) {
  llvm::IRBuilder<> b(module.getContext());
  auto* type = llvm::FunctionType::get(b.getVoidTy(), true);
  auto* embedded = llvm::Function::Create(type, llvm::Function::ExternalLinkage,
                                          "tensmith_embedded_" + name, module);
  auto* exported =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, prefix + "_" + name, module);
  embedded->setVisibility(llvm::GlobalValue::HiddenVisibility);
  exported->addFnAttr("thunk");
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", exported));
  b.CreateCall(embedded)->setTailCallKind(llvm::CallInst::TCK_MustTail);
  b.CreateRetVoid();
}

}  // namespace

Constant* create_string_constant(llvm::Module& module, std::string_view text) {
  return create_private_global(module,
                               llvm::ConstantDataArray::getString(module.getContext(), text));
}

void emit_descriptor(llvm::Module& module, const std::vector<Variant>& variants,
                     const LibraryOptions& options) {
  Constant* value = DescriptorWriter(module, variants).emit_model(options);
  // Every model exports the same symbol, so internal references use a hidden one.
  auto* model =
      new llvm::GlobalVariable(module, value->getType(), true, llvm::GlobalValue::ExternalLinkage,
                               value, "tensmith_this_model");
  model->setVisibility(llvm::GlobalValue::HiddenVisibility);
  llvm::GlobalAlias::create(TENSMITH_MODEL_SYMBOL, model);
  if (!options.embed_runtime) return;
  for (const char* name : {"open", "run", "close"})
    export_c_function(module, get_c_prefix(options.name), name);
  if (!variants[0].program.states.empty())
    export_c_function(module, get_c_prefix(options.name), "initialize_state");
}

}  // namespace tensmith::codegen
