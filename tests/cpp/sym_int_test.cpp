// Property tests of SymInt simplification and bounds proofs against reference integer arithmetic.
#include "ir/sym/sym_int.h"

#include <gtest/gtest.h>

#include <limits>

#include "ir/sym/shape.h"
#include "random.h"
#include "support/containers.h"

namespace tensmith::ir {
namespace {

using Point = std::vector<int64_t>;

int64_t reference_floor_div(int64_t a, int64_t b) { return (a - (a % b + b) % b) / b; }

// An expression, and its reference value at each sample point.
struct SampledExpression {
  SymInt expression;
  std::vector<int64_t> values;
};

class ExpressionGenerator {
 public:
  explicit ExpressionGenerator(int seed) : random_(seed) {
    const SymInt n = SymInt::create_size("n");
    const int64_t fixed = random_.sample_element<int64_t>({2, 3, 4, 8});
    variables_ = {n, SymInt::create_size("m"), SymInt::create_integer("z"),
                  SymInt::create_index(fixed, "i"), SymInt::create_index(n + 1, "j")};
    for (int i = 0; i < kPoints; ++i) {
      const auto size = random_.sample_element<int64_t>({0, 1, 2, 3, 7, 20});
      points_.push_back({size, random_.sample_integer(0, 9), random_.sample_integer(-9, 9),
                         random_.sample_integer(0, fixed - 1), random_.sample_integer(0, size)});
    }
  }

  const Index& variables() const { return variables_; }
  const std::vector<Point>& points() const { return points_; }

  SampledExpression generate_expression(int depth) {
    if (depth == 0)
      return random_.sample_integer(0, 3) == 0 ? generate_constant(-6, 9) : generate_variable(0, 4);
    const SampledExpression a = generate_expression(depth - 1);
    auto generate_operand = [&] {
      return generate_expression(static_cast<int>(random_.sample_integer(0, depth - 1)));
    };
    switch (random_.sample_integer(0, 9)) {
      case 0: return apply_binary(a, generate_operand(), std::minus(), std::minus());
      case 1: return apply_binary(a, generate_expression(0), std::multiplies(), std::multiplies());
      case 2:
        return apply_binary(a, generate_constant(-4, 8), std::multiplies(), std::multiplies());
      case 3:
        return apply_binary(a, generate_operand(), min,
                            [](auto x, auto y) { return std::min(x, y); });
      case 4:
        return apply_binary(a, generate_operand(), max,
                            [](auto x, auto y) { return std::max(x, y); });
      case 5: return apply_binary(a, generate_divisor(), floor_div, reference_floor_div);
      case 6:
        return apply_binary(a, generate_divisor(), ceil_div,
                            [](auto x, auto y) { return -reference_floor_div(-x, y); });
      case 7:
        return apply_binary(a, generate_divisor(), floor_mod,
                            [](auto x, auto y) { return (x % y + y) % y; });
      default: return apply_binary(a, generate_operand(), std::plus(), std::plus());
    }
  }

  // Evaluates the canonical form directly, without the simplification rules.
  int64_t evaluate(const SymInt& expression, const Point& point) const {
    int64_t sum = expression.constant_part();
    for (const Term& term : expression.terms()) {
      int64_t product = term.coefficient;
      for (const AtomPtr& atom : term.factors) product *= evaluate(*atom, point);
      sum += product;
    }
    return sum;
  }

 private:
  static constexpr int kPoints = 40;

  int64_t evaluate(const Atom& atom, const Point& point) const {
    if (atom.kind == Atom::Kind::kVariable) {
      return point[std::ranges::find(variables_, &atom, &SymInt::as_atom) - variables_.begin()];
    }
    const int64_t left = evaluate(atom.lhs, point);
    const int64_t right = evaluate(atom.rhs, point);
    if (atom.kind == Atom::Kind::kFloorDiv) return reference_floor_div(left, right);
    return atom.kind == Atom::Kind::kMin ? std::min(left, right) : std::max(left, right);
  }

  SampledExpression generate_constant(int64_t low, int64_t high) {
    const int64_t value = random_.sample_integer(low, high);
    return {value, std::vector(kPoints, value)};
  }

  SampledExpression generate_variable(int first, int last) {
    const int64_t variable_index = random_.sample_integer(first, last);
    return {variables_[variable_index],
            map(points_, [&](const Point& point) { return point[variable_index]; })};
  }

  SampledExpression generate_divisor() {
    if (random_.sample_integer(0, 2) > 0) return generate_constant(1, 12);
    const SampledExpression size = generate_variable(0, 1);
    return apply_binary(size, generate_constant(1, 2), std::plus(), std::plus());
  }

  static SampledExpression apply_binary(const SampledExpression& a, const SampledExpression& b,
                                        auto symbolic, auto reference) {
    return {symbolic(a.expression, b.expression), map(iota_vector(0, kPoints), [&](int i) {
              return reference(a.values[i], b.values[i]);
            })};
  }

  Random random_;
  Index variables_;
  std::vector<Point> points_;
};

void for_each_random_expression(
    const std::function<void(ExpressionGenerator&, const SampledExpression&)>& check) {
  constexpr int kSeeds = 4000;
  for (int seed = 0; seed < kSeeds && !testing::Test::HasFailure(); ++seed) {
    ExpressionGenerator expressions(seed);
    const SampledExpression sampled = expressions.generate_expression(1 + seed % 4);
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + to_string(sampled.expression));
    check(expressions, sampled);
  }
}

TEST(SymInt, SimplificationPreservesValue) {
  for_each_random_expression([](const ExpressionGenerator& expressions,
                                const SampledExpression& sampled) {
    EXPECT_EQ(
        map(expressions.points(),
            [&](const Point& point) { return expressions.evaluate(sampled.expression, point); }),
        sampled.values);
  });
}

TEST(SymInt, SubstitutingConstantsEvaluatesExpression) {
  for_each_random_expression(
      [](const ExpressionGenerator& expressions, const SampledExpression& sampled) {
        const Point& point = expressions.points()[0];
        const Index values(point.begin(), point.end());
        EXPECT_EQ(substitute(sampled.expression, expressions.variables(), values).value(),
                  sampled.values[0]);
      });
}

TEST(SymInt, BoundsProverIsSound) {
  int proved = 0;
  for_each_random_expression(
      [&](ExpressionGenerator& /*expressions*/, const SampledExpression& sampled) {
        const auto [lowest, highest] = std::ranges::minmax(sampled.values);
        EXPECT_FALSE(is_provably_less(lowest, sampled.expression));
        EXPECT_FALSE(is_provably_less(sampled.expression, highest));
        proved += is_provably_nonnegative(sampled.expression - lowest) ? 1 : 0;
      });
  EXPECT_GT(proved, 500);
}

TEST(SymInt, StrideEqualsFiniteDifference) {
  for_each_random_expression(
      [](const ExpressionGenerator& expressions, const SampledExpression& sampled) {
        const auto stride = get_stride_along(sampled.expression, expressions.variables()[1]);
        if (!stride) return;
        for (const Point& point : expressions.points()) {
          Point next = point;
          ++next[1];
          EXPECT_EQ(expressions.evaluate(sampled.expression, next) -
                        expressions.evaluate(sampled.expression, point),
                    expressions.evaluate(*stride, point));
        }
      });
}

TEST(SymInt, EqualPolynomialsHaveEqualCanonicalFormAndHash) {
  for_each_random_expression(
      [](ExpressionGenerator& expressions, const SampledExpression& sampled) {
        const SymInt& a = sampled.expression;
        const SymInt b = expressions.generate_expression(2).expression;
        EXPECT_TRUE((a + b) * (a - b) == a * a - b * b);
        EXPECT_EQ((a + b - b).hash(), a.hash());
      });
}

TEST(SymInt, RavelAndUnravelCancel) {
  const Shape shape = {SymInt::create_size("n"), 3, SymInt::create_size("m"), 8};
  const Index index = create_index_variables(shape);
  EXPECT_EQ(to_string(unravel_index(ravel_index(index, shape), shape)), to_string(index));
  const SymInt flat_index = SymInt::create_index(get_element_count(shape));
  EXPECT_EQ(to_string(ravel_index(unravel_index(flat_index, shape), shape)), to_string(flat_index));
}

TEST(SymInt, ProvesTileAndWindowIndicesInBounds) {
  const SymInt n = SymInt::create_size("n");
  EXPECT_TRUE(
      is_provably_less(SymInt::create_index(floor_div(n, 8)) * 8 + SymInt::create_index(8), n));
  EXPECT_FALSE(
      is_provably_less(SymInt::create_index(ceil_div(n, 8)) * 8 + SymInt::create_index(8), n));
  EXPECT_TRUE(is_provably_less(
      SymInt::create_index(floor_div(n - 3, 2) + 1) * 2 + SymInt::create_index(3), n));
}

TEST(SymInt, BroadcastIsCommutativeAndIdempotent) {
  const Shape sizes = {SymInt::create_size("a"), SymInt::create_size("b")};
  const SymInt both = broadcast(sizes[0], sizes[1]);
  EXPECT_TRUE(broadcast(sizes[1], both) == both);
  EXPECT_EQ(substitute(both, sizes, Shape{1, 0}).value(), 0);
  EXPECT_EQ(substitute(both, sizes, Shape{5, 1}).value(), 5);
}

TEST(SymInt, OverflowThrows) {
  constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  EXPECT_THROW(SymInt(kHighest) + 1, std::overflow_error);
  EXPECT_THROW(SymInt::create_size("n") * kHighest * 2, std::overflow_error);
}

TEST(SymInt, PrintsCanonicalForm) {
  const SymInt n = SymInt::create_size("n");
  EXPECT_EQ(to_string(3 - 2 * n * n + floor_div(n + 1, 2)), "-2*n*n + floor_div(n + 1, 2) + 3");
}

}  // namespace
}  // namespace tensmith::ir
