#include "codegen/gpu/common/source_writer.h"

#include <fmt/core.h>

namespace tensmith::codegen::gpu {

void SourceWriter::write_line(std::string_view text) {
  text_.append(2 * scopes_.size(), ' ').append(text) += '\n';
}

void SourceWriter::write_block(std::string_view header, const std::function<void()>& body) {
  write_line(fmt::format("{} {{", header));
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  write_line("}");
}

std::string SourceWriter::define_value(std::string_view type, const std::string& expression) {
  const std::string key = fmt::format("{} {}", type, expression);
  for (const auto& scope : scopes_) {
    if (const auto it = scope.find(key); it != scope.end()) return it->second;
  }
  return scopes_.back()[key] = define_snapshot(type, expression);
}

std::string SourceWriter::define_snapshot(std::string_view type, std::string_view expression) {
  return declare_variable(fmt::format("const {}", type), expression);
}

std::string SourceWriter::declare_variable(std::string_view type, std::string_view initial) {
  std::string name = create_unique_name();
  write_line(fmt::format("{} {} = {};", type, name, initial));
  return name;
}

std::string SourceWriter::get_text() const {
  std::string head;
  for (const std::string& declaration : declarations_) head += "  " + declaration + "\n";
  return head + text_;
}

}  // namespace tensmith::codegen::gpu
