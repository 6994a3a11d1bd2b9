#include "driver/targets.h"

#include <tensmith/runtime.h>
#include <unistd.h>

#include <charconv>
#include <set>
#include <sstream>

#include "codegen/gpu/cuda/nvrtc.h"
#include "runtime/devices/device_registry.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::driver {
namespace {

using Settings = std::map<std::string, std::string>;

std::string get_option(const Settings& options, const char* name, const char* default_value = "") {
  const auto it = options.find(name);
  return it == options.end() ? default_value : it->second;
}

CpuVariant create_cpu_variant(const codegen::LlvmTarget& code, int threads) {
  const bool has_avx512 = code.has_feature("avx512f");
  schedule::CpuTargetInfo info;
  info.vector_bytes = has_avx512 ? 64 : code.has_feature("avx") ? 32 : 16;
  info.vector_register_count = has_avx512 || code.has_feature("neon") ? 32 : 16;
  if (has_avx512) info.l2_bytes = int64_t{1} << 20U;
  // Only for CPUs on which the fast inner product (FIP) microkernel measured faster.
  info.has_separate_add_pipes = code.cpu == "znver5" && has_avx512;
  info.has_int8_dot_product = code.has_feature(CpuFeature::kInt8DotProduct);
  info.has_bfloat16_dot_product = code.has_feature(CpuFeature::kBfloat16DotProduct);
  info.thread_count = threads > 0 ? threads : Model::default_threads();
  return {code, info};
}

// The graph and the weight layout are optimized for the first variant. The others run them with
// little slowdown, whereas FIP cannot use their weight layout.
std::vector<CpuVariant> create_portable_x86_variants(const std::string& triple, int threads) {
  auto create_level = [&](const char* cpu, const char* attributes = "") {
    return create_cpu_variant(codegen::resolve_target(triple, cpu, attributes), threads);
  };
  const CpuVariant with_dot_products = create_level("x86-64-v4", "+avx512vnni,+avx512bf16");
  codegen::LlvmTarget zen5 = with_dot_products.code;
  zen5.cpu = "znver5";
  zen5.requires_exact_cpu = true;
  return {create_cpu_variant(zen5, threads),
          with_dot_products,
          create_level("x86-64-v4", "+avx512vnni"),
          create_level("x86-64-v4"),
          create_level("x86-64-v3", "+avxvnni"),
          create_level("x86-64-v3"),
          create_level("x86-64")};
}

// A device plugin that runs CPU kernels has one variant, for the host CPU or for its host_options.
Target resolve_cpu_target(const TargetRequest& request, bool is_for_device, int threads) {
  const Settings& options = is_for_device ? request.host_options : request.options;
  const std::string triple = get_option(options, "mtriple");
  const std::string cpu = get_option(options, "mcpu");
  const std::string attributes = get_option(options, "mattr");
  const bool is_native =
      request.kind == "native" || cpu == "native" || (is_for_device && options.empty());
  codegen::LlvmTarget code =
      is_native ? codegen::get_host_target() : codegen::resolve_target(triple, cpu, attributes);
  if (is_native && codegen::resolve_target(triple, "", "").architecture != code.architecture)
    throw_invalid_input("-mcpu=native requires -mtriple={}, got {}", code.get_triple(), triple);
  std::string text = "llvm -mtriple=" + code.get_triple();
  const bool is_portable = !is_native && !is_for_device && cpu.empty() && attributes.empty();
  if (is_portable && code.architecture == Architecture::kX86_64)
    return {text, CpuTarget{create_portable_x86_variants(code.get_triple(), threads)}};

  if (is_native && !attributes.empty()) {
    std::string present;
    for (const std::string& feature : code.features) present += "+" + feature + ",";
    code.features = codegen::resolve_target("", "", present + attributes).features;
  }
  CpuVariant variant = create_cpu_variant(code, threads);
  if (is_native && sysconf(_SC_LEVEL2_CACHE_SIZE) > 0)
    variant.info.l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  text += " -mcpu=" + code.cpu + (attributes.empty() ? "" : " -mattr=" + attributes);
  if (is_for_device) return {request.kind + ", " + text, CpuTarget{{variant}, request.kind}};
  return {text, CpuTarget{{variant}}};
}

std::vector<int> parse_cuda_architectures(const std::string& list) {
  std::set<int> numbers;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    int number = 0;
    const char* end = item.data() + item.size();
    if (!item.starts_with("sm_") || std::from_chars(item.data() + 3, end, number).ptr != end)
      throw_invalid_input("-arch must list architectures such as sm_80 or sm_80,sm_90, got {:?}",
                          item);
    codegen::gpu::check_cuda_architecture(number);
    numbers.insert(number);
  }
  return {numbers.begin(), numbers.end()};
}

Target resolve_gpu_target(const TargetRequest& request, Precision precision) {
  // The host only launches kernels, so the baseline CPU suffices.
  GpuTarget gpu{
      .code = {request.kind},
      .host = codegen::resolve_target(get_option(request.host_options, "mtriple"), "", "")};
  std::string text = request.kind;
  if (request.kind == "cuda") {
    constexpr int kAmpere = 80;
    constexpr int kHopper = 90;
    gpu.code.architectures =
        parse_cuda_architectures(get_option(request.options, "arch", "sm_80,sm_90"));
    const int oldest = gpu.code.architectures.front();
    gpu.info = {.multiprocessor_count = oldest >= kHopper   ? 132
                                        : oldest >= kAmpere ? 108
                                                            : 40,
                .max_threads_per_block = 1024,
                .shared_bytes = int64_t{48} * 1024,
                .has_tensor_cores = oldest >= kAmpere};
    text += " -arch=" + join(gpu.code.architectures, ",",
                             [](int number) { return fmt::format("sm_{}", number); });
  }
  if (request.host_options.contains("mtriple")) text += ", llvm -mtriple=" + gpu.host.get_triple();
  if (precision == Precision::kFloat16) gpu.info.gemm_dtype = ir::kFloat16;
  if (precision == Precision::kBFloat16) gpu.info.gemm_dtype = ir::kBFloat16;
  gpu.info.allows_tf32 = precision == Precision::kTf32;
  return {text, gpu};
}

Precision resolve_precision(const std::string& name, bool is_gpu) {
  const std::optional<Precision> precision = parse_precision(name);
  if (!is_gpu && precision != Precision::kFloat32 && precision != Precision::kBFloat16)
    throw_unsupported("precision must be 'float32' or 'bfloat16' for a CPU target, got '{}'", name);
  if (!precision) {
    throw_invalid_input(
        "precision must be 'float32', 'tf32', 'float16' or 'bfloat16' on a GPU, got '{}'", name);
  }
  return *precision;
}

}  // namespace

Target resolve_target(const TargetRequest& request, int threads) {
  const bool is_for_device = request.kind != "native" && request.kind != "llvm";
  const auto* device = is_for_device ? runtime::find_device_table(request.kind) : nullptr;
  if (is_for_device && device == nullptr) throw_invalid_input("unknown device {:?}", request.kind);
  const bool is_gpu = device != nullptr && std::string_view(device->kernel_format) != "native";
  const Precision precision = resolve_precision(request.precision, is_gpu);
  Target target = is_gpu ? resolve_gpu_target(request, precision)
                         : resolve_cpu_target(request, is_for_device, threads);
  target.backends = request.backends;
  target.precision = precision;
  if (!target.backends.empty()) target.text = join(target.backends, ", ") + ", " + target.text;
  if (device != nullptr && device->backend != nullptr) target.backends.push_back(request.kind);
  return target;
}

}  // namespace tensmith::driver
