// Symbolic integers for both tensor sizes and loop indices. The same rewrite rules cancel reshapes,
// expose strides and eliminate bounds checks.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tensmith::ir {

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomPtr> factors;  // Sorted, never empty.
};

// A polynomial with integer coefficients, in canonical form. Arithmetic throws std::overflow_error
// on int64 overflow.
class SymInt {
 public:
  SymInt(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  explicit SymInt(AtomPtr atom);
  SymInt(int64_t constant, std::vector<Term> terms);

  // Large enough to stay nonzero after downsampling, small enough for tensors to fit in cache.
  static constexpr int64_t kDefaultSizeHint = 64;

  // A new nonnegative size variable.
  static SymInt create_size(std::string name, int64_t size_hint = kDefaultSizeHint);
  // A new signed variable.
  static SymInt create_integer(std::string name);
  // A new index variable in [0, extent), or the constant 0 if `extent` is 1.
  static SymInt create_index(const SymInt& extent, std::string name = "i");

  bool is_constant() const { return terms_ == nullptr; }
  int64_t constant_part() const { return constant_; }
  std::span<const Term> terms() const;
  // Requires is_constant().
  int64_t value() const;
  // Null unless the expression is a single atom.
  const Atom* as_atom() const;
  size_t hash() const;

  SymInt& operator+=(const SymInt& other);
  SymInt& operator*=(const SymInt& other);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const std::vector<Term>> terms_;  // Highest degree first.
};

// An indivisible factor of a polynomial: a variable or a non-polynomial operation.
struct Atom {
  enum class Kind { kVariable, kFloorDiv, kMin, kMax, kBroadcast };

  Kind kind;
  uint64_t id = 0;  // Variables are numbered in creation order.
  std::string name;
  std::optional<SymInt> extent;  // Set for index variables only.
  bool may_be_negative = false;
  int64_t size_hint = SymInt::kDefaultSizeHint;
  SymInt lhs;
  SymInt rhs;
};

// Structural equality. Unequal expressions may still have equal values.
bool operator==(const SymInt& a, const SymInt& b);
SymInt operator+(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a, const SymInt& b);
SymInt operator-(const SymInt& a);
SymInt operator*(const SymInt& a, const SymInt& b);

// Divisors must be nonnegative. A symbolic divisor that is zero at run time gives an unspecified
// value and no trap: it occurs only as the extent of an empty tensor.
SymInt floor_div(const SymInt& dividend, const SymInt& divisor);
SymInt ceil_div(const SymInt& dividend, const SymInt& divisor);
// Expanded to a - b * (a // b), so that unraveling and raveling an index cancel.
SymInt floor_mod(const SymInt& dividend, const SymInt& divisor);
SymInt min(const SymInt& a, const SymInt& b);
SymInt max(const SymInt& a, const SymInt& b);
SymInt clamp(const SymInt& value, const SymInt& low, const SymInt& high);
// The extent that two extents broadcast to, given that they are equal or one of them is 1.
SymInt broadcast(const SymInt& a, const SymInt& b);

// False means "not proved", never "disproved".
bool is_provably_nonnegative(const SymInt& value);
inline bool is_provably_less(const SymInt& a, const SymInt& b) {
  return is_provably_nonnegative(b - a - 1);
}

// Replaces each variable of `value` for which `replacement` returns a value.
using Replacement = std::function<std::optional<SymInt>(const Atom&)>;
SymInt substitute(const SymInt& value, const Replacement& replacement);
// Entries of `variables` that are constants (indices of extent one) are skipped.
SymInt substitute(const SymInt& value, std::span<const SymInt> variables,
                  std::span<const SymInt> values);

void for_each_variable(const SymInt& value, const std::function<void(const AtomPtr&)>& visit);
bool depends_on(const SymInt& value, const SymInt& variable);
// The coefficient of `variable` in `value`, if `value` is affine in it.
std::optional<SymInt> get_stride_along(const SymInt& value, const SymInt& variable);
// Evaluates `value` with each variable at its size hint. For heuristics only.
int64_t get_size_hint(const SymInt& value);

using VariableNamer = std::function<std::string(const Atom&)>;
std::string to_string(const SymInt& value, const VariableNamer& namer = {});

}  // namespace tensmith::ir
