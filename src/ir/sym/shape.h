// Shapes, indices into them, and maps from one index space to another.
#pragma once

#include <string>
#include <vector>

#include "ir/sym/sym_int.h"

namespace tensmith::ir {

using Shape = std::vector<SymInt>;
using Index = std::vector<SymInt>;
using Axes = std::vector<int>;

SymInt get_element_count(const Shape& shape);
bool is_static(const std::vector<SymInt>& values);
std::string to_string(const std::vector<SymInt>& values, const VariableNamer& namer = {});
size_t hash_values(const std::vector<SymInt>& values);

// One new variable for each axis.
Index create_index_variables(const Shape& shape);
// Conversion between a multidimensional index and a flat row-major index.
SymInt ravel_index(const Index& index, const Shape& shape);
Index unravel_index(const SymInt& flat_index, const Shape& shape);
// The axes in [0, rank) that are not in `axes`.
Axes get_complement_axes(const Axes& axes, int rank);
// Inserts `inserted` into `others` at the sorted `axes`.
Index insert_at_axes(Index others, const Axes& axes, const Index& inserted);

// A function from the indices of one tensor to the indices of another.
struct IndexMap {
  Index variables;
  Index image;

  template <typename Function>
  static IndexMap from_function(const Shape& domain, Function function) {
    Index variables = create_index_variables(domain);
    Index image = function(variables);
    return {std::move(variables), std::move(image)};
  }

  Index operator()(const Index& index) const;
  // Equal up to the naming of the variables.
  bool operator==(const IndexMap& other) const;
};

}  // namespace tensmith::ir
