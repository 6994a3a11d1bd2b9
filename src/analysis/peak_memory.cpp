#include "analysis/peak_memory.h"

#include "support/containers.h"

namespace tensmith::analysis {
namespace {

using ir::SymInt;

ByteFormula create_constant(double bytes) { return {{{}, bytes}}; }

ByteFormula operator+(ByteFormula a, const ByteFormula& b) {
  for (const auto& [sizes, coefficient] : b) a[sizes] += coefficient;
  return a;
}

ByteFormula operator*(const ByteFormula& a, const ByteFormula& b) {
  ByteFormula product;
  for (const auto& [left_sizes, left] : a) {
    for (const auto& [right_sizes, right] : b) {
      auto sizes = concatenate(left_sizes, right_sizes);
      std::ranges::sort(sizes);
      product[sizes] += left * right;
    }
  }
  return product;
}

ByteFormula compute_upper_envelope(ByteFormula a, const ByteFormula& b) {
  for (const auto& [sizes, coefficient] : b) a[sizes] = std::max(a[sizes], coefficient);
  return a;
}

// The exact workspace size is a deeply nested maximum; a polynomial upper bound is readable.
class MemoryEstimator {
 public:
  explicit MemoryEstimator(const ir::Program& program) : program_(program) {}

  ByteFormula estimate_workspace(const ir::Routine& routine) {
    ByteFormula persistent;
    ByteFormula transient;
    for (const ir::Action& action : routine.actions) {
      if (const auto* definition = std::get_if<ir::SizeDefinition>(&action)) {
        defined_[definition->variable.as_atom()->id] = compute_upper_bound(definition->value);
      } else if (const auto* allocation = std::get_if<ir::AllocateWorkspace>(&action)) {
        persistent = persistent + compute_upper_bound(allocation->bytes);
      } else if (const auto* launch = std::get_if<ir::Launch>(&action)) {
        scratch_ = compute_upper_envelope(
            scratch_, compute_upper_bound(program_.steps[launch->step].scratch_bytes));
      } else if (const auto* run = std::get_if<ir::RunControl>(&action)) {
        for (const ir::TensorType& result : run->control.results)
          persistent = persistent + estimate_tensor_bytes(result);
        for (const ir::Routine& body : run->bodies) {
          const ByteFormula inside = estimate_workspace(body);
          transient = compute_upper_envelope(transient, inside + estimate_outputs(body));
        }
      }
    }
    return persistent + transient;
  }

  // Call these after estimate_workspace, which records size definitions and scratch sizes.
  ByteFormula estimate_outputs(const ir::Routine& routine) const {
    ByteFormula total;
    for (const ir::NamedType& output : routine.outputs)
      total = total + estimate_tensor_bytes(output.type);
    return total;
  }
  const ByteFormula& scratch() const { return scratch_; }

 private:
  ByteFormula estimate_tensor_bytes(const ir::TensorType& type) const {
    return compute_upper_bound(get_element_count(type.shape) * type.dtype.get_byte_size());
  }

  ByteFormula compute_upper_bound(const SymInt& value) const {
    ByteFormula total =
        create_constant(static_cast<double>(std::max<int64_t>(value.constant_part(), 0)));
    for (const ir::Term& term : value.terms()) {
      if (term.coefficient < 0) continue;
      ByteFormula product = create_constant(static_cast<double>(term.coefficient));
      for (const ir::AtomPtr& factor : term.factors)
        product = product * compute_upper_bound(*factor);
      total = total + product;
    }
    return total;
  }

  ByteFormula compute_upper_bound(const ir::Atom& atom) const {
    using enum ir::Atom::Kind;
    if (atom.kind == kVariable) {
      const auto it = defined_.find(atom.id);
      return it != defined_.end() ? it->second : ByteFormula{{{atom.name}, 1}};
    }
    if (atom.kind == kFloorDiv) {
      const int64_t divisor = atom.rhs.is_constant() ? atom.rhs.value() : 1;
      return compute_upper_bound(atom.lhs) * create_constant(1 / static_cast<double>(divisor));
    }
    if (atom.kind == kMin)
      return compute_upper_bound(get_size_hint(atom.lhs) < get_size_hint(atom.rhs) ? atom.lhs
                                                                                   : atom.rhs);
    return compute_upper_envelope(compute_upper_bound(atom.lhs), compute_upper_bound(atom.rhs));
  }

  const ir::Program& program_;
  std::map<uint64_t, ByteFormula> defined_;
  ByteFormula scratch_;
};

}  // namespace

PeakMemory estimate_peak_memory(const ir::Program& program, int threads) {
  MemoryEstimator estimator(program);
  const ByteFormula shared = estimator.estimate_workspace(program.main);
  const ByteFormula weights = create_constant(static_cast<double>(program.get_weight_bytes()));
  const ByteFormula workspace = shared + estimator.scratch() * create_constant(threads);
  const ByteFormula outputs = estimator.estimate_outputs(program.main);
  return {weights, workspace, outputs, weights + workspace + outputs};
}

}  // namespace tensmith::analysis
