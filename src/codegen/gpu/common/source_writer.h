// The body of a C function, written a statement at a time.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace tensmith::codegen::gpu {

class SourceWriter {
 public:
  void write_line(std::string_view text);
  // Emitted once, at the top of the function.
  void add_declaration(const std::string& text) { declarations_.insert(text); }
  void write_block(std::string_view header, const std::function<void()>& body);

  // These return a variable name. define_value is for pure expressions and reuses an equal one in
  // scope (CSE); define_snapshot always evaluates its expression here.
  std::string define_value(std::string_view type, const std::string& expression);
  std::string define_snapshot(std::string_view type, std::string_view expression);
  std::string declare_variable(std::string_view type, std::string_view initial);
  std::string create_unique_name() { return "v" + std::to_string(name_count_++); }

  std::string get_text() const;

 private:
  std::set<std::string> declarations_;
  std::string text_;
  std::vector<std::unordered_map<std::string, std::string>> scopes_{1};
  int name_count_ = 0;
};

}  // namespace tensmith::codegen::gpu
