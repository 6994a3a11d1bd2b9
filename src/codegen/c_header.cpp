#include "codegen/c_header.h"

#include <fmt/format.h>

#include "codegen/embedded_runtime.h"
#include "support/containers.h"

namespace tensmith::codegen {
namespace {

constexpr std::string_view kHeader =
    R"(/* A model compiled by tensmith. Link with its library, which needs only the C library. */
#ifndef {prefix}_H_
#define {prefix}_H_

{types}
#ifdef __cplusplus
extern "C" {{
#endif

{inputs}
{outputs}
/* With `threads` at 0, the model uses one for each core that the process may use. Returns NULL on
 * failure, as for a corrupt library or on a CPU that cannot run the model. Here and below, `error`
 * may be NULL. */
TensmithSession* {prefix}_open(int threads, TensmithMessage* error);

/* Takes an item for each input and each output, in the order above. Returns 0, or -1 on failure.
 * Any number of threads may call it at once. */
int {prefix}_run(
    TensmithSession* session, const TensmithInput* inputs, TensmithOutput* outputs,
    TensmithMessage* error);

/* Ends the session's threads and frees its memory. No call may be in progress. */
void {prefix}_close(TensmithSession* session);
{states}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kStates = R"(
/* Each row holds the indices of an input and of the output that is its value in the next call. */
enum {{ {prefix}_state_count = {count} }};
static const int {prefix}_states[][2] = {{{rows}}};

/* Writes the initial value of the state in row `state_index` to `data`, which has `bytes` bytes.
 * Returns 0, or -1 on failure. */
int {prefix}_initialize_state(int state_index, void* data, size_t bytes, TensmithMessage* error);
)";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Octal escapes, unlike hexadecimal ones, end after three digits.
std::string format_string_literal(std::string_view text) {
  constexpr std::string_view kUnescapedCharacters = " ./:-+,()[]";
  std::string literal = "\"";
  for (const char c : text) {
    literal += is_word_character(c) || contains(kUnescapedCharacters, c)
                   ? std::string(1, c)
                   : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

std::string format_tensor_table(const std::vector<ir::NamedType>& tensors,
                                const std::string& role) {
  std::string shapes;
  std::string rows;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, type] = tensors[i];
    const std::string shape = type.shape.empty() ? "NULL" : fmt::format("{}_{}_shape", role, i);
    if (!type.shape.empty()) {
      shapes += fmt::format("static const int64_t {}[] = {{{}}};\n", shape,
                            join(type.shape, ", ", [](const ir::SymInt& extent) {
                              return std::to_string(extent.is_constant() ? extent.value() : -1);
                            }));
    }
    rows +=
        fmt::format("    {{{}, \"{}\", {}, {}, {}}},\n", format_string_literal(name),
                    to_string(type.dtype), type.dtype.get_byte_size(), type.shape.size(), shape);
  }
  // C has no empty arrays.
  if (tensors.empty()) rows = "    {NULL, NULL, 0, 0, NULL},\n";
  return fmt::format(
      "enum {{ {0}_count = {1} }};\n{2}static const TensmithTensorInfo {0}s[] = {{\n{3}}};\n", role,
      tensors.size(), shapes, rows);
}

std::string declare_states(const std::vector<ir::StateBinding>& states, const std::string& prefix) {
  if (states.empty()) return "";
  const std::string rows = join(states, ", ", [](const ir::StateBinding& state) {
    return fmt::format("{{{}, {}}}", state.input, state.output);
  });
  return fmt::format(kStates, fmt::arg("prefix", prefix), fmt::arg("count", states.size()),
                     fmt::arg("rows", rows));
}

}  // namespace

std::string get_c_prefix(const std::string& module_name) {
  std::string name = module_name;
  std::ranges::replace_if(name, std::not_fn(is_word_character), '_');
  return (name.empty() || is_digit(name[0]) ? "_" : "") + name + "_model";
}

std::string generate_c_header(const ir::Program& program, const std::string& module_name,
                              size_t optional_input_count) {
  const ir::Routine& main = program.main;
  const std::string prefix = get_c_prefix(module_name);
  return fmt::format(
      kHeader, fmt::arg("prefix", prefix), fmt::arg("types", get_shared_c_types()),
      fmt::arg("inputs", format_tensor_table(
                             subrange(main.inputs, 0, main.inputs.size() - optional_input_count),
                             prefix + "_input")),
      fmt::arg("outputs", format_tensor_table(main.outputs, prefix + "_output")),
      fmt::arg("states", declare_states(program.states, prefix)));
}

}  // namespace tensmith::codegen
