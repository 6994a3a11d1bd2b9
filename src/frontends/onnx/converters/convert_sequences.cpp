// ONNX's sequences and optionals.
#include "frontends/onnx/scope.h"

namespace tensmith::onnx {
namespace {

constexpr int64_t kFloatElementType = 1;

SymInt get_sequence_index(StructuredContext node, size_t input_index, const SymInt& default_index) {
  return node.get_optional_input(input_index) ? read_integer(node.get_input(input_index))
                                              : default_index;
}

OnnxValue convert_split_to_sequence(StructuredContext node) {
  const Value x = node.get_input(0);
  const int axis = node.get_axis(0);
  const Value extents = node.get_optional_input(1);
  if (!extents) {
    return node.get_bool("keepdims", true)
               ? Sequence::from_uniform_split(x, axis, 1)
               : Sequence(PaddedStack::from_dense(move_axis(x, axis, 0)));
  }
  if (extents.rank() > 1 || !extents.dtype().is_integer()) {
    throw_invalid_input("split must be an integer tensor of rank 0 or 1, got {}",
                        to_string(extents.type()));
  }
  if (extents.rank() == 0) return Sequence::from_uniform_split(x, axis, read_integer(extents));
  if (!extents.node().is<ir::Constant>() && !extents.node().is<ir::Sizes>()) {
    return Sequence::from_split(x, axis, extents);
  }
  const Shape split_sizes = node.get_sizes(1);
  const Values chunks = split(x, axis, split_sizes);
  const bool are_equal = !split_sizes.empty() &&
                         std::ranges::count(split_sizes, split_sizes[0]) == std::ssize(split_sizes);
  return are_equal && is_provably_less(0, split_sizes[0])
             ? Sequence::from_uniform_split(x, axis, split_sizes[0])
             : Sequence(node.graph(), x.dtype(), chunks);
}

OnnxValue convert_optional_get_element(StructuredContext node) {
  OnnxValue optional = node.get_value(0);
  require_equal(node.graph(), read_integer(optional.build_has_element(node.graph())), 1,
                "the optional is empty");
  optional.has_element = {};
  return optional;
}

}  // namespace

void add_sequence_converters(StructuredConverterTable& table) {
  auto add_converter = [&](const char* name, OnnxValue (*convert)(StructuredContext)) {
    table[name] = [convert](StructuredContext n) { return OnnxValues{convert(n)}; };
  };
  add_converter("ConcatFromSequence", [](StructuredContext n) -> OnnxValue {
    return n.get_value(0).as_sequence().concat(n.get_attribute<int64_t>("axis"),
                                               n.get_bool("new_axis", false));
  });
  add_converter("Identity", [](StructuredContext n) {
    if (n.input_count() == 0) throw_invalid_input("input 0 is missing");
    return n.get_value(0);
  });
  add_converter("Optional", [](StructuredContext n) { return n.get_value(0); });
  add_converter("OptionalGetElement", convert_optional_get_element);
  add_converter("OptionalHasElement", [](StructuredContext n) -> OnnxValue {
    return n.get_value(0).build_has_element(n.graph());
  });
  add_converter("SequenceAt", [](StructuredContext n) -> OnnxValue {
    return n.get_value(0).as_sequence().get_element(read_integer(n.get_input(1)));
  });
  add_converter("SequenceConstruct", [](StructuredContext n) -> OnnxValue {
    return Sequence(n.graph(), n.get_input(0).dtype(), n.get_inputs());
  });
  add_converter("SequenceEmpty", [](StructuredContext n) -> OnnxValue {
    return Sequence(n.graph(), to_dtype(n.get_int("dtype", kFloatElementType)), {});
  });
  add_converter("SequenceErase", [](StructuredContext n) -> OnnxValue {
    return n.get_value(0).as_sequence().erase(get_sequence_index(n, 1, -1));
  });
  add_converter("SequenceInsert", [](StructuredContext n) -> OnnxValue {
    const Sequence input_sequence = n.get_value(0).as_sequence();
    return input_sequence.insert(get_sequence_index(n, 2, input_sequence.get_length()),
                                 n.get_input(1));
  });
  add_converter("SequenceLength", [](StructuredContext n) -> OnnxValue {
    return create_sizes(n.graph(), {n.get_value(0).as_sequence().get_length()}, {});
  });
  add_converter("SplitToSequence", convert_split_to_sequence);
}

}  // namespace tensmith::onnx
