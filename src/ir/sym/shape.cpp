#include "ir/sym/shape.h"

#include "support/containers.h"

namespace tensmith::ir {

SymInt get_element_count(const Shape& shape) {
  SymInt count = 1;
  for (const SymInt& extent : shape) count *= extent;
  return count;
}

bool is_static(const std::vector<SymInt>& values) {
  return std::ranges::all_of(values, &SymInt::is_constant);
}

std::string to_string(const std::vector<SymInt>& values, const VariableNamer& namer) {
  return "[" + join(values, ", ", [&](const SymInt& v) { return to_string(v, namer); }) + "]";
}

size_t hash_values(const std::vector<SymInt>& values) {
  size_t combined = values.size();
  for (const SymInt& value : values) combined = hash_combine(combined, value.hash());
  return combined;
}

Index create_index_variables(const Shape& shape) {
  Index index;
  for (const SymInt& extent : shape) {
    index.push_back(SymInt::create_index(extent, "i" + std::to_string(index.size())));
  }
  return index;
}

SymInt ravel_index(const Index& index, const Shape& shape) {
  SymInt flat_index = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    flat_index = flat_index * shape[axis] + index[axis];
  }
  return flat_index;
}

Index unravel_index(const SymInt& flat_index, const Shape& shape) {
  Index index(shape.size());
  SymInt rest = flat_index;
  const auto outermost = std::ranges::find_if(shape, [](const SymInt& e) { return e != 1; });
  const size_t first = outermost - shape.begin();
  for (size_t axis = shape.size(); axis-- > first + 1;) {
    const SymInt quotient = floor_div(rest, shape[axis]);
    index[axis] = rest - quotient * shape[axis];
    rest = quotient;
  }
  if (first < shape.size()) index[first] = rest;
  return index;
}

Axes get_complement_axes(const Axes& axes, int rank) {
  Axes others = iota_vector(0, rank);
  std::erase_if(others, [&](int axis) { return contains(axes, axis); });
  return others;
}

Index insert_at_axes(Index others, const Axes& axes, const Index& inserted) {
  for (size_t i = 0; i < axes.size(); ++i) others.insert(others.begin() + axes[i], inserted[i]);
  return others;
}

Index IndexMap::operator()(const Index& index) const {
  return map(image, [&](const SymInt& value) { return substitute(value, variables, index); });
}

bool IndexMap::operator==(const IndexMap& other) const {
  return variables.size() == other.variables.size() && image == other(variables);
}

}  // namespace tensmith::ir
