// Describes a compiled model from the bytes of its file, for any CPU and without loading it.
#include <tensmith/ffi.h>
#include <tensmith/model_abi.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "library_image.h"
#include "runtime/core/checksums.h"
#include "runtime/core/input_rules.h"
#include "runtime/core/tensors.h"
#include "runtime/loader/library_checksums.h"

namespace tensmith::runtime {
namespace {

[[noreturn]] void throw_os_error(const std::string& reason) {
  throw ffi::Error("OSError", reason, {});
}

const int64_t* find_descriptor(ffi::LibraryImage& image) {
  for (const auto& [name, symbol] : image.read_dynamic_symbols()) {
    if (symbol.st_shndx != SHN_UNDEF && name == TENSMITH_MODEL_SYMBOL)
      return reinterpret_cast<const int64_t*>(
          symbol.st_value);  // NOLINT(performance-no-int-to-ptr)
  }
  throw_os_error("it is not a compiled tensmith model; make one with `tvmc compile`");
}

TensmithModel read_model(ffi::LibraryImage& image, const int64_t* words) {
  const auto header = image.read_array(words, 2);
  if (header[0] < 1 || header[0] > TENSMITH_MODEL_FORMAT_VERSION) {
    throw_os_error("it has format version " + std::to_string(header[0]) +
                   ", which needs a newer tensmith");
  }
  const uint64_t readable_bytes = std::min<uint64_t>(header[1], sizeof(TensmithModel));
  const auto descriptor_words =
      image.read_array(words, static_cast<int64_t>(readable_bytes / sizeof(int64_t)));
  if (descriptor_words.empty()) ffi::throw_corrupt_library();
  TensmithModel model{};
  std::memcpy(&model, descriptor_words.data(), descriptor_words.size() * sizeof(int64_t));
  return model;
}

ffi::Array describe_ports(ffi::LibraryImage& image, const TensmithPort* ports, int64_t count) {
  std::vector<ffi::Any> descriptions;
  for (const TensmithPort& port : image.read_array(ports, count)) {
    std::vector<ffi::Any> shape;
    for (const TensmithDimension& extent : image.read_array(port.shape, port.rank))
      shape.push_back(extent.size >= 0 ? ffi::Any(extent.size)
                                       : ffi::Any(image.read_string(extent.text)));
    descriptions.emplace_back(ffi::Map{{"name", image.read_string(port.name)},
                                       {"dtype", ffi::dtype_name(get_port_dtype(port))},
                                       {"shape", ffi::Array(shape)}});
  }
  return ffi::Array(descriptions);
}

ffi::Array describe_states(ffi::LibraryImage& image, const TensmithModel& model) {
  const auto inputs = image.read_array(model.inputs, model.input_count);
  const auto outputs = image.read_array(model.outputs, model.output_count);
  auto read_port_name = [&](const std::vector<TensmithPort>& ports, uint64_t index) {
    if (index >= ports.size()) ffi::throw_corrupt_library();
    return image.read_string(ports[index].name);
  };
  std::vector<ffi::Any> descriptions;
  for (const TensmithState& state : image.read_array(model.states, model.state_count)) {
    descriptions.emplace_back(ffi::Map{{"input", read_port_name(inputs, state.input)},
                                       {"output", read_port_name(outputs, state.output)},
                                       {"grows", state.grows != 0}});
  }
  return ffi::Array(descriptions);
}

ffi::Array describe_variants(ffi::LibraryImage& image, const TensmithModel& model) {
  std::vector<ffi::Any> descriptions;
  for (const TensmithVariant& variant : image.read_array(model.variants, model.variant_count)) {
    std::set<std::string> kernels;
    for (const TensmithStep& step : image.read_array(variant.steps, variant.step_count))
      kernels.insert(image.read_string(step.kernel));
    descriptions.emplace_back(ffi::Map{{"cpu_features", image.read_string(variant.cpu_features)},
                                       {"kernels", std::ssize(kernels)},
                                       {"launches", variant.step_count}});
  }
  return ffi::Array(descriptions);
}

ffi::Map inspect_model(const ffi::Tensor& file) {
  ffi::LibraryImage image(file.elements<const uint8_t>());
  const int64_t* descriptor = find_descriptor(image);
  const bool is_verified = are_checksums_enabled() && verify_library_image(image);
  const TensmithModel model = read_model(image, descriptor);
  return {{"name", image.read_string(model.name)},
          {"target", image.read_string(model.target)},
          {"architecture", image.get_header().e_machine == EM_AARCH64 ? "aarch64" : "x86_64"},
          {"format_version", model.format_version},
          {"checksums_verified", is_verified},
          {"weight_bytes", model.weight_bytes},
          {"inputs", describe_ports(image, model.inputs, count_required_inputs(model))},
          {"outputs", describe_ports(image, model.outputs, model.output_count)},
          {"state", describe_states(image, model)},
          {"variants", describe_variants(image, model)},
          {"versions_needed", image.read_needed_versions()},
          {"c_header", image.read_string(model.c_header)}};
}

}  // namespace
}  // namespace tensmith::runtime

TENSMITH_EXPORT(inspect_model, tensmith::runtime::inspect_model);
