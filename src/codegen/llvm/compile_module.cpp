#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "codegen/link/object_files.h"
#include "codegen/target_machine.h"
#include "support/cancellation.h"
#include "support/errors.h"

namespace tensmith::codegen {
namespace {

// Kernels are already vectorized, unrolled and tiled, so only their address arithmetic needs
// simplifying. This takes a fraction of the time of -O2.
constexpr const char* kPipeline =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm),early-cse<memssa>,adce)";

// Exceptions must not unwind through LLVM, so a cancelled module skips its optional passes instead.
class CancellationGate final : public llvm::OptPassGate {
 public:
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef /*pass*/, llvm::StringRef /*function*/) override {
    return !is_cancelled();
  }
};

void optimize_module(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback([](auto&&...) { return !is_cancelled(); });
  llvm::PassBuilder builder(&machine, {}, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPipeline));
  passes.run(module, modules);
}

// On the entry point of a model with about a thousand launches, single passes take a second or more
// and cannot be cancelled. They would save only nanoseconds for each launch.
bool has_huge_entry(const llvm::Module& module) {
  constexpr unsigned kMaxInstructions = 40'000;
  return llvm::any_of(module, [](const llvm::Function& function) {
    return function.hasOptNone() && function.getInstructionCount() > kMaxInstructions;
  });
}

std::string emit_machine_code(llvm::Module& module, llvm::TargetMachine& machine,
                              llvm::CodeGenFileType type) {
  throw_if_cancelled();
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  internal_assert(!machine.addPassesToEmitFile(passes, stream, nullptr, type),
                  "the LLVM target supports the output file type");
  passes.run(module);
  return bytes.str().str();
}

}  // namespace

CompiledModule compile_module(const LlvmTarget& target, const LibraryOptions& options,
                              const std::function<void(llvm::Module&)>& emit_contents) {
  const auto machine = make_target_machine(target);
  CancellationGate gate;
  llvm::LLVMContext context;
  context.setOptPassGate(gate);
  llvm::Module module("tensmith", context);
  module.setDataLayout(machine->createDataLayout());
  module.setTargetTriple(machine->getTargetTriple().str());
  emit_contents(module);

  std::string errors;
  llvm::raw_string_ostream error_stream(errors);
  if (llvm::verifyModule(module, &error_stream)) throw InternalError("invalid LLVM IR: " + errors);
  if (has_huge_entry(module)) {
    machine->setOptLevel(llvm::CodeGenOptLevel::None);
  } else {
    optimize_module(module, *machine);
  }

  CompiledModule compiled;
  if (options.dump_llvm_ir) llvm::raw_string_ostream(compiled.dumps.llvm_ir) << module;
  if (options.dump_assembly) {
    compiled.dumps.assembly = emit_machine_code(*llvm::CloneModule(module), *machine,
                                                llvm::CodeGenFileType::AssemblyFile);
  }
  compiled.object = emit_machine_code(module, *machine, llvm::CodeGenFileType::ObjectFile);
  return compiled;
}

}  // namespace tensmith::codegen
