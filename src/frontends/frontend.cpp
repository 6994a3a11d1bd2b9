#include "frontends/frontend.h"

#include "support/containers.h"

namespace tensmith::frontends {

ImportedModel Frontend::import_model() {
  constexpr size_t kMaxListedNames = 5;
  const std::vector<UnsupportedNode> nodes = find_unsupported_nodes();
  if (nodes.empty()) return convert_model();
  std::map<std::string, std::vector<std::string>> names_by_operator;
  for (const auto& [operator_name, name] : nodes) names_by_operator[operator_name].push_back(name);
  throw_unsupported("the model uses operators that are not supported:\n{}",
                    join(names_by_operator, "\n", [&](const auto& entry) {
                      const auto& [operator_name, names] = entry;
                      const size_t listed_count = std::min(names.size(), kMaxListedNames);
                      return fmt::format(
                          "  {}: {}{}", operator_name, join(subrange(names, 0, listed_count), ", "),
                          listed_count < names.size()
                              ? fmt::format(" and {} more", names.size() - listed_count)
                              : "");
                    }));
}

}  // namespace tensmith::frontends
