#include "frontends/kernel_dsl/indexed_value.h"

#include "ops/core/shape_ops.h"
#include "ops/linalg/einsum.h"
#include "support/containers.h"

namespace tensmith::kernel {
namespace {

using ir::IndexMap;
using ir::Value;

Index intersect_variables(Index variables, const Index& others) {
  std::erase_if(variables, [&](const SymInt& variable) { return !contains(others, variable); });
  return variables;
}

int find_variable_index(const Index& variables, const SymInt& variable) {
  return static_cast<int>(std::ranges::find(variables, variable) - variables.begin());
}

// The inverse map, if `source_index` is a permutation of the axes of `shape`.
std::optional<IndexMap> find_inverse_map(const Index& source_index, const Shape& shape,
                                         const Index& variables) {
  const Index nonconstant = merge_variables(variables);
  const bool permutes =
      std::ranges::all_of(source_index,
                          [&](const SymInt& i) { return i == 0 || contains(nonconstant, i); }) &&
      std::ranges::all_of(
          nonconstant, [&](const SymInt& i) { return std::ranges::count(source_index, i) == 1; }) &&
      get_variable_shape(source_index) == shape;
  if (!permutes) return std::nullopt;
  return IndexMap::from_function(shape, [&](const Index& source) {
    return map(variables, [&](const SymInt& i) {
      return i == 0 ? i : source[find_variable_index(source_index, i)];
    });
  });
}

// Matches input[..., stride * pixel + dilation * tap + offset, ...] * weights[..., tap, ...].
class ConvolutionMatcher {
 public:
  ConvolutionMatcher(const IndexedValue& windows, const IndexedValue& weights,
                     const Index& reduction_variables)
      : windows_(windows), weights_(weights), reduction_variables_(reduction_variables) {}

  std::optional<IndexedValue> run() {
    constexpr int64_t kMinFilters = 4;
    const ir::Node& node = windows_.value.node();
    if (!node.is<ir::View>() || !is_static(weights_.value.shape())) return std::nullopt;
    source_index_ = node.as<ir::View>()->source(windows_.variables);
    for (SymInt& index : source_index_) find_window(index);

    const Index non_spatial = remove_variables(windows_.variables, concatenate(pixels_, taps_));
    const Index images = remove_variables(non_spatial, weights_.variables);
    const Index channels = intersect_variables(non_spatial, reduction_variables_);
    const Index groups = remove_variables(intersect_variables(non_spatial, weights_.variables),
                                          reduction_variables_);
    const Index filters = remove_variables(weights_.variables, windows_.variables);
    auto count_elements = [](const Index& variables) {
      return get_element_count(get_variable_shape(variables));
    };
    if (taps_.empty() || count_elements(filters).value() < kMinFilters) return std::nullopt;

    Value fill = node.is_padding() ? windows_.value.get_operand(1) : Value();
    // With an empty output, the input bounds were not checked.
    if (!fill && !is_static(get_variable_shape(pixels_)))
      fill = ops::create_scalar_like(windows_.value, 0);
    const Value input = ops::reshape(
        create_indexed_view(windows_.value.get_operand(0), source_index_,
                            concatenate(images, groups, channels, input_coordinates_), fill),
        concatenate(
            Shape{count_elements(images), count_elements(groups) * count_elements(channels)},
            get_variable_shape(input_coordinates_)));
    const SymInt outputs = count_elements(groups) * count_elements(filters);
    const Value taps = ops::reshape(
        broadcast_to_variables(weights_, concatenate(groups, filters, channels, taps_)),
        concatenate(Shape{outputs, count_elements(channels)}, get_variable_shape(taps_)));
    attrs_.groups = count_elements(groups).value();
    const Value result = input.graph().add(
        attrs_, {input, taps},
        {input.dtype(),
         concatenate(Shape{count_elements(images), outputs}, get_variable_shape(pixels_))});
    const Index variables = concatenate(images, groups, filters, pixels_);
    return IndexedValue{ops::reshape(result, get_variable_shape(variables)), variables};
  }

 private:
  // Replaces the pixel and tap variables in `index` by one variable over their combined range.
  void find_window(SymInt& index) {
    const Index used = make_index_expr(index)->variables;
    const Index taps = intersect_variables(used, reduction_variables_);
    const Index pixels = remove_variables(used, weights_.variables);
    if (used.size() != 2 || taps.size() != 1 || pixels.size() != 1) return;
    auto get_constant_stride = [&](const SymInt& variable) -> int64_t {
      const auto step = get_stride_along(index, variable);
      auto uses_variable = [&](const SymInt& other) { return depends_on(other, variable); };
      const bool is_affine =
          step && step->is_constant() && std::ranges::count_if(source_index_, uses_variable) == 1;
      return is_affine ? step->value() : 0;
    };
    const int64_t stride = get_constant_stride(pixels[0]);
    const int64_t dilation = get_constant_stride(taps[0]);
    if (stride < 1 || dilation < 1) return;
    const SymInt last =
        (get_variable_shape(pixels)[0] - 1) * stride + (get_variable_shape(taps)[0] - 1) * dilation;
    index += input_coordinates_.emplace_back(SymInt::create_index(max(last + 1, 0))) -
             pixels_.emplace_back(pixels[0]) * stride - taps_.emplace_back(taps[0]) * dilation;
    attrs_.strides.push_back(stride);
    attrs_.dilations.push_back(dilation);
  }

  const IndexedValue& windows_;
  const IndexedValue& weights_;
  const Index& reduction_variables_;
  Index source_index_;
  Index pixels_;
  Index taps_;
  Index input_coordinates_;
  ir::Convolution attrs_;
};

// Whether `a` and `b` share a reduction variable (K), and each has an unshared one (M and N).
bool is_matmul_pair(const IndexedValue& a, const IndexedValue& b,
                    const Index& reduction_variables) {
  return !intersect_variables(intersect_variables(a.variables, b.variables), reduction_variables)
              .empty() &&
         !remove_variables(a.variables, b.variables).empty() &&
         !remove_variables(b.variables, a.variables).empty();
}

}  // namespace

Shape get_variable_shape(const Index& variables) {
  return map(variables, [](const SymInt& i) { return i == 0 ? 1 : *i.as_atom()->extent; });
}

Value create_indexed_view(Value source, const Index& source_index, const Index& variables,
                          Value fill) {
  const Shape shape = get_variable_shape(variables);
  ir::View view{IndexMap::from_function(
      shape, [&](const Index& i) { return IndexMap{variables, source_index}(i); })};
  if (fill) return source.graph().add(view, {source, fill}, {source.dtype(), shape});
  view.inverse = find_inverse_map(source_index, source.shape(), variables);
  return source.graph().add(view, {source}, {source.dtype(), shape});
}

IndexedValue reduce_axes(ir::ScalarOp op, const IndexedValue& terms, const AxisList& axes) {
  const Index reduced = merge_variables(get_variables(axes));
  if (reduced.empty()) return terms;
  const Index all = merge_variables(terms.variables, reduced);
  const Index result_variables = remove_variables(all, reduced);
  const ir::Reduce attrs{
      op, map(reduced, [&](const SymInt& i) { return find_variable_index(all, i); })};
  const Value operand = broadcast_to_variables(terms, all);
  return {operand.graph().add(attrs, {operand},
                              {operand.dtype(), get_variable_shape(result_variables)}),
          result_variables};
}

std::optional<IndexedValue> try_contract(const std::vector<IndexedValue>& factors,
                                         const AxisList& axes) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";
  const Index reduction_variables = merge_variables(get_variables(axes));
  Index all;
  bool has_matmul = false;
  for (const IndexedValue& a : factors) {
    all = merge_variables(all, a.variables);
    for (const IndexedValue& b : factors)
      has_matmul = has_matmul || is_matmul_pair(a, b, reduction_variables);
  }
  if (!has_matmul || intersect_variables(reduction_variables, all) != reduction_variables ||
      all.size() > kLetters.size() || get_element_count(get_variable_shape(all)) == 0) {
    return std::nullopt;
  }
  if (factors.size() == 2 &&
      intersect_variables(intersect_variables(reduction_variables, factors[0].variables),
                          factors[1].variables) == reduction_variables) {
    for (const int operand_index : {0, 1}) {
      if (auto convolution = ConvolutionMatcher(factors[operand_index], factors[1 - operand_index],
                                                reduction_variables)
                                 .run())
        return convolution;
    }
  }
  auto format_labels = [&](const Index& variables) {
    return join(variables, "",
                [&](const SymInt& i) { return kLetters[find_variable_index(all, i)]; });
  };
  const Index result_variables = remove_variables(all, reduction_variables);
  const std::string equation =
      join(factors, ",", [&](const IndexedValue& item) { return format_labels(item.variables); }) +
      "->" + format_labels(result_variables);
  return IndexedValue{ops::einsum(equation, map(factors, std::mem_fn(&IndexedValue::value))),
                      result_variables};
}

}  // namespace tensmith::kernel
