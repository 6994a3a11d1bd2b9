#include "codegen/target.h"

#include <llvm-c/Target.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>

#include "codegen/target_machine.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::codegen {
namespace {

struct ArchitectureInfo {
  Architecture architecture;
  llvm::Triple::ArchType llvm_architecture;
  const char* triple;
  const char* baseline_cpu;
};

// Indexed by Architecture.
constexpr ArchitectureInfo kArchitectures[] = {
    {Architecture::kX86_64, llvm::Triple::x86_64, "x86_64-unknown-linux-gnu", "x86-64"},
    {Architecture::kAArch64, llvm::Triple::aarch64, "aarch64-unknown-linux-gnu", "generic"}};

const ArchitectureInfo& get_architecture_info(const LlvmTarget& target) {
  return kArchitectures[static_cast<size_t>(target.architecture)];
}

const llvm::Target& get_llvm_backend(const std::string& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  internal_assert(backend != nullptr, "LLVM has a backend for {}: {}", triple, error);
  return *backend;
}

// Libraries require Linux with glibc. LLVM parses an unrecognized triple component like a missing
// one, so this checks the component strings.
bool is_glibc_linux(const llvm::Triple& triple) {
  auto is_missing = [](llvm::StringRef name) { return name.empty() || name == "unknown"; };
  const llvm::StringRef environment = triple.getEnvironmentName();
  const bool is_glibc = is_missing(environment) || environment == "gnu" ||
                        environment == "gnueabi" || environment == "gnueabihf";
  return is_glibc && triple.getVendorName() != "alpine" &&
         (triple.isOSLinux() ||
          (is_missing(triple.getOSName()) && is_missing(triple.getVendorName())));
}

Architecture parse_triple(const std::string& requested) {
  const llvm::Triple triple(
      llvm::Triple::normalize(requested.empty() ? llvm::sys::getProcessTriple() : requested));
  for (const ArchitectureInfo& info : kArchitectures) {
    if (triple.getArch() == info.llvm_architecture && is_glibc_linux(triple))
      return info.architecture;
  }
  throw_unsupported(
      "cannot compile for {:?}: libraries need Linux with glibc; the supported triples are "
      "x86_64-linux-gnu and aarch64-linux-gnu",
      requested);
}

// LLVM would only warn about an unknown attribute.
void check_attributes(const llvm::MCSubtargetInfo& info, const std::string& attributes) {
  llvm::SmallVector<llvm::StringRef> names;
  llvm::StringRef(attributes).split(names, ',', -1, false);
  for (llvm::StringRef name : names) {
    const std::string text = name.str();
    const bool has_sign = name.consume_front("+") || name.consume_front("-");
    if (!has_sign || !llvm::any_of(info.getAllProcessorFeatures(),
                                   [&](const auto& feature) { return name == feature.Key; })) {
      throw_invalid_input("-mattr must list CPU features such as +avx2 or -fma, got {:?}", text);
    }
  }
}

}  // namespace

std::string LlvmTarget::get_triple() const { return get_architecture_info(*this).triple; }

bool LlvmTarget::has_feature(std::string_view feature) const { return contains(features, feature); }

bool LlvmTarget::has_feature(CpuFeature::Kind kind) const {
  return std::ranges::any_of(CpuFeature::kTable, [&](const CpuFeature& feature) {
    return feature.kind == kind && has_feature(feature.name);
  });
}

void LlvmTarget::remove_dot_product_features() {
  for (const CpuFeature& feature : CpuFeature::kTable) {
    if (feature.kind == CpuFeature::kInt8DotProduct ||
        feature.kind == CpuFeature::kBfloat16DotProduct)
      std::erase(features, feature.name);
  }
}

LlvmTarget resolve_target(const std::string& triple, const std::string& cpu,
                          const std::string& attributes) {
  LlvmTarget target{.architecture = parse_triple(triple), .cpu = cpu};
  if (cpu.empty() || cpu == "generic") target.cpu = get_architecture_info(target).baseline_cpu;
  auto create_subtarget = [&](const std::string& name, const std::string& extra) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        get_llvm_backend(target.get_triple())
            .createMCSubtargetInfo(target.get_triple(), name, extra));
  };
  const auto baseline = create_subtarget("", "");
  if (!baseline->isCPUStringValid(target.cpu))
    throw_invalid_input("unknown -mcpu {:?} for the triple {}", cpu, target.get_triple());
  check_attributes(*baseline, attributes);
  const auto selected = create_subtarget(target.cpu, attributes);
  // AVX-512 is not profitable without the masks and conversions of these three extensions.
  const bool has_avx512 = target.architecture == Architecture::kX86_64 &&
                          selected->checkFeatures("+avx512vl,+avx512bw,+avx512dq");
  for (const CpuFeature& feature : CpuFeature::kTable) {
    if (feature.get_architecture() != target.architecture || feature.kind == CpuFeature::kCpuModel)
      continue;
    const std::string name = feature.name;
    const bool is_usable =
        feature.register_state == CpuFeature::kZmm ? has_avx512 : name != "avxvnni" || !has_avx512;
    if (feature.kind == CpuFeature::kBaseline || (is_usable && selected->checkFeatures("+" + name)))
      target.features.push_back(name);
  }
  return target;
}

LlvmTarget get_host_target() {
  LlvmTarget target = resolve_target("", llvm::sys::getHostCPUName().str(), "");
  if (target.architecture != Architecture::kX86_64) return target;
  // A virtual machine may hide some of its CPU's features, and LLVM may not know a new CPU.
  const auto present = llvm::sys::getHostCPUFeatures();
  std::string attributes;
  for (const CpuFeature& feature : CpuFeature::kTable) {
    if (present.lookup(feature.name)) attributes += fmt::format("+{},", feature.name);
  }
  target.features = resolve_target("", "", attributes).features;
  return target;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const LlvmTarget& target) {
  std::string features = join(target.features, ",", [](const std::string& f) { return "+" + f; });
  if (target.has_feature("avx512f")) features += ",+evex512";
  return std::unique_ptr<llvm::TargetMachine>(
      get_llvm_backend(target.get_triple())
          .createTargetMachine(target.get_triple(), get_architecture_info(target).baseline_cpu,
                               features, {}, llvm::Reloc::PIC_, llvm::CodeModel::Small,
                               llvm::CodeGenOptLevel::Default));
}

}  // namespace tensmith::codegen
