#include "frontends/aten/complex_nodes.h"

#include <cmath>
#include <numbers>

#include "ops/core/complex.h"

namespace tensmith::aten {
namespace {

using enum ScalarOp;
using Name = NodeContext::Name;
using Names = std::vector<std::string>;
using ComplexConverter = std::function<Results(const ComplexNode&)>;

enum class Part { kReal, kImaginary, kZero };

bool is_complex(const Argument& argument) {
  if (const auto* items = argument.as<std::vector<Argument>>())
    return std::ranges::any_of(*items, is_complex);
  const auto* reference = argument.as<Reference>();
  return reference != nullptr ? reference->is_complex
                              : argument.as<std::complex<double>>() != nullptr;
}

bool is_complex(const ComplexNode& n, Name name) {
  return n.context.has_argument(name) && is_complex(n.node.arguments.find(name)->second);
}

// Calls the converter of a real operator with a copy of the node whose arguments can be replaced.
class RealOpInvocation {
 public:
  explicit RealOpInvocation(const ComplexNode& source) : source_(source), node_(source.node) {
    for (std::optional<Type>& type : node_.results) {
      if (type && std::exchange(type->is_complex, false)) type->shape.pop_back();
    }
  }

  void set_argument(const std::string& name, Value value) {
    node_.arguments[name] = bind_value(value);
  }
  void select_part(const std::string& name, Part part) {
    if (source_.context.has_argument(name))
      node_.arguments[name] = get_part(node_.arguments[name], part);
  }

  Values run_converter(const std::string& target, const Index& execution_path = {}) const {
    const Lookup lookup = [this](const Reference& reference) {
      return reference.name.empty() ? values_[reference.result] : source_.lookup(reference);
    };
    const NodeContext context(source_.context.graph(), node_, lookup, execution_path);
    Values results = source_.real_converters.at(target)(context).values;
    for (size_t i = 0; i < results.size(); ++i) {
      // Undoes atleast_1d.
      if (context.is_result_used(i) && node_.results[i]->shape.empty())
        results[i] = reshape(results[i], {});
    }
    return results;
  }

 private:
  // No node of a PyTorch graph has an empty name.
  Argument bind_value(Value value) {
    values_.push_back(value);
    return {Reference{"", values_.size() - 1}};
  }

  Argument get_part(const Argument& argument, Part part) {
    if (const auto* items = argument.as<std::vector<Argument>>())
      return {map(*items, [&](const Argument& item) { return get_part(item, part); })};
    if (part == Part::kReal && !is_complex(argument)) return argument;
    if (const auto* reference = argument.as<Reference>()) {
      const Value value = source_.lookup(*reference);
      if (!reference->is_complex) return bind_value(zeros(value.graph(), value.type()));
      const auto [real, imaginary] = split_complex(value);
      if (part == Part::kZero) return bind_value(zeros(value.graph(), real.type()));
      return bind_value(part == Part::kReal ? real : imaginary);
    }
    const auto* number = argument.as<std::complex<double>>();
    if (number == nullptr || part == Part::kZero) return {0.0};
    return {part == Part::kReal ? number->real() : number->imag()};
  }

  const ComplexNode& source_;
  Node node_;
  Values values_;
};

// A real tensor or number gets an imaginary part of zero.
Complex get_operand(const ComplexNode& n, Name name = "self") {
  const DType dtype =
      n.context.get_compute_dtype().is_float() ? n.context.get_compute_dtype() : ir::kFloat64;
  auto make_scalar = [&](double x) {
    return create_scalar(n.context.graph(), Scalar::from_double(dtype, x));
  };
  if (!is_complex(n, name)) return {n.context.get_tensor(name, dtype), make_scalar(0)};
  if (const auto* number = n.node.arguments.find(name)->second.as<std::complex<double>>())
    return {make_scalar(number->real()), make_scalar(number->imag())};
  const auto [real, imaginary] = split_complex(n.context.get_tensor(name));
  return {cast(real, dtype), cast(imaginary, dtype)};
}

// A cast to a real type drops the imaginary part, except that a bool tests both.
Value make_result(const ComplexNode& n, const Complex& z, size_t index = 0) {
  if (!n.context.is_result_used(index)) return {};
  const DType dtype = n.context.get_promoted_dtype();
  if (dtype.is_bool()) return cast(z.real, dtype) | cast(z.imaginary, dtype);
  if (!n.node.results[index]->is_complex) return z.real;
  return interleave_complex({cast(z.real, dtype), cast(z.imaginary, dtype)});
}

Values convert_part(const ComplexNode& n, const Names& names, Part part) {
  RealOpInvocation call(n);
  for (const std::string& name : names) call.select_part(name, part);
  return call.run_converter(n.node.target,
                            concatenate(n.context.execution_path(), Index{static_cast<int>(part)}));
}

// For an operator that is linear in the arguments `names`, so that the parts do not mix.
ComplexConverter make_linear_converter(const Names& names) {
  return [names](const ComplexNode& n) {
    const Values real = convert_part(n, names, Part::kReal);
    const Values imaginary = convert_part(n, names, Part::kImaginary);
    return map(iota_vector(0, real.size()),
               [&](int i) { return make_result(n, {real[i], imaginary[i]}, i); });
  };
}

// For lhs * rhs + addend, where * is a matmul or a convolution.
ComplexConverter make_bilinear_converter(const std::string& lhs, const std::string& rhs,
                                         const std::string& addend = "") {
  return [=](const ComplexNode& n) {
    auto convert_term = [&](Part lhs_part, Part rhs_part, Part addend_part) {
      RealOpInvocation call(n);
      call.select_part(lhs, lhs_part);
      call.select_part(rhs, rhs_part);
      call.select_part(addend, addend_part);
      return call.run_converter(n.node.target)[0];
    };
    using enum Part;
    return make_result(
        n, {convert_term(kReal, kReal, kReal) - convert_term(kImaginary, kImaginary, kZero),
            convert_term(kReal, kImaginary, kImaginary) + convert_term(kImaginary, kReal, kZero)});
  };
}

Value compute_angle(const ComplexNode& n, const Complex& z) {
  RealOpInvocation call(n);
  call.set_argument("self", z.imaginary);
  call.set_argument("other", z.real);
  return call.run_converter("aten.atan2.default")[0];
}

Complex compute_logarithm(const ComplexNode& n, const Complex& z) {
  return {log(compute_magnitude(z)), compute_angle(n, z)};
}

Complex compute_exponential(const Complex& z) {
  const Complex result = make_polar(exp(z.real), z.imaginary);
  // An infinite magnitude times the sine of 0 would be NaN.
  return {result.real, where(equal(z.imaginary, 0), z.imaginary, result.imaginary)};
}

Complex compute_reciprocal(const Complex& z) {
  return divide_complex({create_scalar_like(z.real, 1), create_scalar_like(z.real, 0)}, z);
}

Value is_zero(const Complex& z) { return equal(z.real, 0) & equal(z.imaginary, 0); }

Complex compute_power(const ComplexNode& n) {
  const Complex base = get_operand(n);
  const Complex exponent = get_operand(n, "exponent");
  const auto constant = get_splat_value(n.context.graph(), exponent.real.id());
  if (constant && exponent.real.rank() == 0 && !is_complex(n, "exponent")) {
    constexpr double kMaxUnrolledExponent = 4;
    const double magnitude = std::abs(constant->to_double());
    if (magnitude == 0.5 || (magnitude >= 1 && magnitude <= kMaxUnrolledExponent &&
                             magnitude == std::floor(magnitude))) {
      Complex result = magnitude == 0.5 ? compute_square_root(base) : base;
      for (int i = 1; i < magnitude; ++i) result = multiply_complex(result, base);
      return constant->to_double() < 0 ? compute_reciprocal(result) : result;
    }
  }
  const Complex result =
      compute_exponential(multiply_complex(exponent, compute_logarithm(n, base)));
  const Value is_trivial = is_zero(exponent) | (is_zero(base) & (exponent.real > 0));
  return {where(is_trivial, cast(is_zero(exponent), result.real.dtype()), result.real),
          where(is_trivial, 0, result.imaginary)};
}

Complex scale_parts(const Complex& z, Value factor) {
  return {z.real * factor, z.imaginary * factor};
}

Complex multiply_by_argument(const ComplexNode& n, const Complex& z, Name name) {
  const Complex factor = get_operand(n, name);
  return is_complex(n, name) ? multiply_complex(z, factor) : scale_parts(z, factor.real);
}

Complex negate_complex(const Complex& z) { return {-z.real, -z.imaginary}; }

Complex divide_parts(const Complex& z, Value divisor) {
  return {z.real / divisor, z.imaginary / divisor};
}

Complex get_scaled_other(const ComplexNode& n) {
  return multiply_by_argument(n, get_operand(n, "other"), "alpha");
}

Value compare_equal(const ComplexNode& n) {
  const Complex lhs = get_operand(n);
  const Complex rhs = get_operand(n, "other");
  return equal(lhs.real, rhs.real) & equal(lhs.imaginary, rhs.imaginary);
}

class ComplexTable {
 public:
  void add_converter(std::string_view names, const ComplexConverter& converter) {
    for (const std::string& target : expand_operator_names(names)) entries_[target] = converter;
  }
  void add_formula(std::string_view names, Complex (*formula)(const ComplexNode&)) {
    add_converter(names, [formula](const ComplexNode& n) { return make_result(n, formula(n)); });
  }
  const std::map<std::string, ComplexConverter>& entries() const { return entries_; }

 private:
  std::map<std::string, ComplexConverter> entries_;
};

void add_linear_converters(ComplexTable& table) {
  table.add_converter(
      "_to_copy alias clone detach lift_fresh lift_fresh_copy as_strided diagonal diagonal_copy "
      "expand flip permute permute_copy repeat select.int slice.Tensor split_with_sizes squeeze "
      "squeeze.dim squeeze.dims unfold unfold_copy unsqueeze view view_copy _unsafe_view "
      "reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
      "replication_pad3d gather index.Tensor _unsafe_index.Tensor index_select masked_select tril "
      "triu sum sum.dim_IntList mean mean.dim cumsum neg empty.memory_format empty_strided "
      "empty_permuted rand rand_like",
      make_linear_converter({"self"}));
  table.add_converter("copy diagonal_scatter select_scatter slice_scatter scatter.src scatter_add",
                      make_linear_converter({"self", "src"}));
  table.add_converter("constant_pad_nd fill.Scalar fill.Tensor scatter.value",
                      make_linear_converter({"self", "value"}));
  table.add_converter("cat", make_linear_converter({"tensors"}));
  table.add_converter("embedding", make_linear_converter({"weight"}));
  table.add_converter("full full_like", make_linear_converter({"self", "fill_value"}));
  table.add_converter("index_put _unsafe_index_put", make_linear_converter({"self", "values"}));
  table.add_converter("masked_scatter", make_linear_converter({"self", "source"}));
  table.add_converter("prims.convert_element_type.default", make_linear_converter({"a"}));
  table.add_converter("scalar_tensor", make_linear_converter({"s"}));
  table.add_converter("where.self", make_linear_converter({"self", "other"}));

  table.add_converter("addmm", make_bilinear_converter("mat1", "mat2", "self"));
  table.add_converter("convolution linear", make_bilinear_converter("self", "weight", "bias"));
  table.add_converter("matmul", make_bilinear_converter("self", "other"));
  table.add_converter("mm bmm", make_bilinear_converter("self", "mat2"));
}

void add_arithmetic_converters(ComplexTable& table) {
  using N = const ComplexNode&;
  table.add_formula("add.Tensor add.Scalar",
                    [](N n) { return add_complex(get_operand(n), get_scaled_other(n)); });
  table.add_formula("sub.Tensor sub.Scalar", [](N n) {
    return add_complex(get_operand(n), negate_complex(get_scaled_other(n)));
  });
  table.add_formula("mul.Tensor mul.Scalar", [](N n) {
    return is_complex(n, "self") ? multiply_by_argument(n, get_operand(n), "other")
                                 : multiply_by_argument(n, get_operand(n, "other"), "self");
  });
  table.add_formula("div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar", [](N n) {
    const Complex divisor = get_operand(n, "other");
    return is_complex(n, "other") ? divide_complex(get_operand(n), divisor)
                                  : divide_parts(get_operand(n), divisor.real);
  });
  table.add_formula("reciprocal", [](N n) { return compute_reciprocal(get_operand(n)); });
  table.add_formula("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", compute_power);
  table.add_formula("sqrt", [](N n) { return compute_square_root(get_operand(n)); });
  table.add_formula("rsqrt",
                    [](N n) { return compute_reciprocal(compute_square_root(get_operand(n))); });
  table.add_formula("exp", [](N n) { return compute_exponential(get_operand(n)); });
  table.add_formula("log", [](N n) { return compute_logarithm(n, get_operand(n)); });
  table.add_formula("sin", [](N n) {
    const auto [x, y] = get_operand(n);
    return Complex{apply_op(kSin, {x}) * apply_op(kCosh, {y}),
                   apply_op(kCos, {x}) * apply_op(kSinh, {y})};
  });
  table.add_formula("cos", [](N n) {
    const auto [x, y] = get_operand(n);
    return Complex{apply_op(kCos, {x}) * apply_op(kCosh, {y}),
                   -apply_op(kSin, {x}) * apply_op(kSinh, {y})};
  });
  table.add_converter("eq.Tensor eq.Scalar", compare_equal);
  table.add_converter("ne.Tensor ne.Scalar", [](N n) { return ~compare_equal(n); });
  table.add_converter("isnan isinf", [](N n) {
    return convert_part(n, {"self"}, Part::kReal)[0] |
           convert_part(n, {"self"}, Part::kImaginary)[0];
  });
  table.add_converter("var.correction", [](N n) {
    return convert_part(n, {"self"}, Part::kReal)[0] +
           convert_part(n, {"self"}, Part::kImaginary)[0];
  });
  // Each part has half of the variance.
  table.add_formula("randn randn_like", [](N n) {
    const Complex z = {convert_part(n, {"self"}, Part::kReal)[0],
                       convert_part(n, {"self"}, Part::kImaginary)[0]};
    return scale_parts(z, create_scalar_like(z.real, std::numbers::sqrt2 / 2));
  });
}

void add_part_converters(ComplexTable& table) {
  using N = const ComplexNode&;
  table.add_converter(
      "view_as_complex view_as_complex_copy view_as_real view_as_real_copy resolve_conj "
      "resolve_neg",
      [](N n) { return n.context.get_tensor(); });
  table.add_formula("complex", [](N n) {
    return Complex{n.context.get_operand("real"), n.context.get_operand("imag")};
  });
  table.add_formula("polar", [](N n) {
    return make_polar(n.context.get_operand("abs"), n.context.get_operand("angle"));
  });
  table.add_formula("_conj _conj_copy _conj_physical conj_physical", [](N n) {
    const Complex z = get_operand(n);
    return Complex{z.real, -z.imaginary};
  });
  table.add_converter("abs", [](N n) { return compute_magnitude(get_operand(n)); });
  table.add_converter("angle", [](N n) { return compute_angle(n, get_operand(n)); });
  table.add_converter("sym_size.int sym_numel",
                      [](N n) { return convert_part(n, {"self"}, Part::kReal); });
  // These converters take and return the interleaved form.
  table.add_converter(
      "_assert_tensor_metadata _fft_c2c _fft_c2r _fft_r2c _neg_view view.dtype view_copy.dtype "
      "higher_order.cond.default higher_order.while_loop.default higher_order.map_impl.default "
      "higher_order.scan.default",
      [](N n) { return n.real_converters.at(n.node.target)(n.context); });
}

const std::map<std::string, ComplexConverter>& get_complex_converters() {
  static const ComplexTable table = [] {
    ComplexTable result;
    add_linear_converters(result);
    add_arithmetic_converters(result);
    add_part_converters(result);
    return result;
  }();
  return table.entries();
}

}  // namespace

bool has_complex_values(const Node& node) {
  return std::ranges::any_of(node.results,
                             [](const auto& type) { return type && type->is_complex; }) ||
         std::ranges::any_of(node.arguments,
                             [](const auto& entry) { return is_complex(entry.second); });
}

bool supports_complex_values(const Node& node) {
  return get_complex_converters().contains(node.target);
}

Values convert_complex_node(const ComplexNode& node) {
  return get_complex_converters().at(node.node.target)(node).values;
}

}  // namespace tensmith::aten
