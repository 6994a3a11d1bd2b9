#include "ops/linalg/einsum.h"

#include <cctype>
#include <limits>
#include <map>

#include "ops/core/elementwise.h"
#include "ops/core/reductions.h"
#include "ops/core/shape_ops.h"
#include "ops/linalg/matmul.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ops {
namespace {

// A letter's label is its character code. Ellipsis axes have negative labels, -1 for the last.
using Labels = std::vector<int>;

constexpr std::string_view kEllipsis = "...";

struct LabeledTensor {
  Value value;
  Labels labels;
};

Labels parse_labels(std::string_view text, int ellipsis_rank) {
  Labels labels;
  const size_t ellipsis = text.find(kEllipsis);
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == ellipsis) {
      labels = concatenate(labels, iota_vector(-ellipsis_rank, 0));
      i += kEllipsis.size() - 1;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0) {
      labels.push_back(static_cast<unsigned char>(text[i]));
    } else {
      throw_invalid_input(
          "the einsum subscripts {:?} must consist of letters and at most one ellipsis", text);
    }
  }
  return labels;
}

Labels intersect_labels(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return !contains(others, label); });
  return labels;
}

Labels subtract_labels(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return contains(others, label); });
  return labels;
}

Axes find_label_axes(const Labels& requested, const Labels& labels) {
  return map(requested, [&](int label) {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  });
}

Value transpose_to_labels(const LabeledTensor& term, const Labels& order) {
  return transpose(term.value, find_label_axes(order, term.labels));
}

LabeledTensor sum_to_labels(const LabeledTensor& term, const Labels& live_labels) {
  const Axes axes = find_label_axes(subtract_labels(term.labels, live_labels), term.labels);
  return {squeeze(sum(term.value, axes), axes), intersect_labels(term.labels, live_labels)};
}

bool is_constant(Value x) {
  return x.node().is_unpadded_view() ? is_constant(x.get_operand(0)) : x.node().is<ir::Constant>();
}

class EinsumBuilder {
 public:
  EinsumBuilder(std::string equation, const Values& operands) {
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    parse_inputs(equation.substr(0, arrow), operands);
    Labels all_labels;
    for (const LabeledTensor& term : terms_) all_labels = concatenate(all_labels, term.labels);
    const int ellipsis_rank = -std::ranges::min(concatenate(all_labels, Labels{0}));
    if (arrow == std::string::npos) {
      for (const auto& [label, extent] : extents_) {
        if (label < 0 || std::ranges::count(all_labels, label) == 1) output_.push_back(label);
      }
    } else {
      output_ = parse_labels(std::string_view(equation).substr(arrow + 2), ellipsis_rank);
    }
    for (const int label : output_) {
      if (!contains(all_labels, label) || std::ranges::count(output_, label) > 1) {
        throw_invalid_input(
            "the einsum output label {} must occur in an input and only once in the output",
            static_cast<char>(label));
      }
    }
    for (LabeledTensor& term : terms_) term = deduplicate_labels(term);
  }

  Value build() && {
    while (terms_.size() > 1) {
      const auto [first, second] = find_cheapest_pair();
      terms_[first] = contract(terms_[first], terms_[second], get_live_labels(first, second));
      terms_.erase(terms_.begin() + second);
    }
    return transpose_to_labels(sum_to_labels(terms_[0], output_), output_);
  }

 private:
  void parse_inputs(const std::string& text, const Values& operands) {
    if (std::ranges::count(text, ',') + 1 != std::ssize(operands)) {
      throw_invalid_input("the einsum inputs {:?} must have one term for each of the {} operand(s)",
                          text, operands.size());
    }
    size_t start = 0;
    for (const Value x : operands) {
      const std::string subscripts = text.substr(start, text.find(',', start) - start);
      start += subscripts.size() + 1;
      const int letter_count = static_cast<int>(parse_labels(subscripts, 0).size());
      const Labels labels = parse_labels(subscripts, x.rank() - letter_count);
      if (std::ssize(labels) != x.rank()) {
        throw_invalid_input("the einsum subscripts {:?} must have one label for each axis of {}",
                            subscripts, to_string(x.type()));
      }
      for (int axis = 0; axis < x.rank(); ++axis) {
        SymInt& extent = extents_.try_emplace(labels[axis], 1).first->second;
        extent = broadcast_shapes(x.graph(), {extent}, {x.extent(axis)})[0];
      }
      terms_.push_back({x, labels});
    }
  }

  Shape get_shape(const Labels& labels) const {
    return map(labels, [&](int label) { return extents_.at(label); });
  }

  // Takes diagonals, and drops the axes that only broadcast.
  LabeledTensor deduplicate_labels(const LabeledTensor& term) const {
    Labels distinct;
    Shape shape = get_shape(term.labels);
    for (int axis = 0; axis < term.value.rank(); ++axis) {
      if (term.value.extent(axis) == 1 && shape[axis] != 1) {
        shape[axis] = 1;
      } else if (!contains(distinct, term.labels[axis])) {
        distinct.push_back(term.labels[axis]);
      }
    }
    const Axes axes = find_label_axes(term.labels, distinct);
    return {view(broadcast_to(term.value, shape), get_shape(distinct),
                 [&](const Index& i) { return select_indices(concatenate(i, Index{0}), axes); }),
            distinct};
  }

  Labels get_live_labels(int first, int second) const {
    Labels live_labels = output_;
    for (int i = 0; i < std::ssize(terms_); ++i) {
      if (i != first && i != second) live_labels = concatenate(live_labels, terms_[i].labels);
    }
    return live_labels;
  }

  // Greedy: the pair whose contraction has the fewest elements.
  std::pair<int, int> find_cheapest_pair() const {
    std::pair<int, int> best;
    int64_t min_size = std::numeric_limits<int64_t>::max();
    for (int second = 1; second < std::ssize(terms_); ++second) {
      for (int first = 0; first < second; ++first) {
        const Labels& first_labels = terms_[first].labels;
        const Labels union_labels =
            concatenate(first_labels, subtract_labels(terms_[second].labels, first_labels));
        const int64_t size = get_size_hint(get_element_count(
            get_shape(intersect_labels(union_labels, get_live_labels(first, second)))));
        if (size >= min_size) continue;
        min_size = size;
        best = {first, second};
      }
    }
    return best;
  }

  // The rhs of a matmul is packed, at compile time if it is constant, and its columns are
  // contiguous in the result, which matches the output's last axis.
  bool is_preferred_rhs(const LabeledTensor& term, const LabeledTensor& other) const {
    if (is_constant(term.value) != is_constant(other.value)) return is_constant(term.value);
    return !output_.empty() && contains(subtract_labels(term.labels, other.labels), output_.back());
  }

  LabeledTensor contract(LabeledTensor a, LabeledTensor b, const Labels& live_labels) const {
    a = sum_to_labels(a, concatenate(live_labels, b.labels));
    b = sum_to_labels(b, concatenate(live_labels, a.labels));
    if (is_preferred_rhs(a, b)) std::swap(a, b);
    const Labels batch = intersect_labels(intersect_labels(a.labels, b.labels), live_labels);
    const Labels reduction_labels = subtract_labels(a.labels, live_labels);
    const Labels rows = subtract_labels(a.labels, b.labels);
    const Labels columns = subtract_labels(b.labels, a.labels);
    const Labels labels = concatenate(batch, rows, columns);
    if (reduction_labels.empty() || rows.empty() || columns.empty()) {
      // There is no data reuse, so a tiled GEMM is not profitable.
      const Labels all_labels = concatenate(labels, reduction_labels);
      auto broadcast_term = [&](const LabeledTensor& term) {
        return unsqueeze(transpose_to_labels(term, intersect_labels(all_labels, term.labels)),
                         find_label_axes(subtract_labels(all_labels, term.labels), all_labels));
      };
      return sum_to_labels({broadcast_term(a) * broadcast_term(b), all_labels}, labels);
    }
    const Shape inner = {get_element_count(get_shape(reduction_labels))};
    const Value lhs = reshape(transpose_to_labels(a, concatenate(batch, rows, reduction_labels)),
                              concatenate(get_shape(concatenate(batch, rows)), inner));
    const Value rhs = reshape(transpose_to_labels(b, concatenate(batch, reduction_labels, columns)),
                              concatenate(get_shape(batch), Shape(rows.size() - 1, 1), inner,
                                          Shape{get_element_count(get_shape(columns))}));
    return {reshape(matmul(lhs, rhs), get_shape(labels)), labels};
  }

  std::vector<LabeledTensor> terms_;
  std::map<int, SymInt> extents_;
  Labels output_;
};

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  return EinsumBuilder(std::string(equation), operands).build();
}

}  // namespace tensmith::ops
