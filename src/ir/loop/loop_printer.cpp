#include <unordered_map>

#include "ir/loop/loop_ir.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::loop {
namespace {

std::string format_ir(Type type) {
  return to_string(type.dtype) + (type.lanes == 1 ? "" : "x" + std::to_string(type.lanes));
}

std::string format_ir(const Value& value) { return "%" + std::to_string(value.id); }

class Printer {
 public:
  std::string print(const Kernel& kernel) {
    std::vector<std::string> parameters;
    for (const SymInt& size : kernel.sizes) {
      const std::string name = "size" + std::to_string(names_.size());
      parameters.push_back(names_[size.as_atom()->id] = name);
    }
    for (size_t id = 0; id < kernel.buffers.size(); ++id) {
      const Buffer& buffer = kernel.buffers[id];
      parameters.push_back(fmt::format(
          "b{}: {}{}", id, to_string(buffer.dtype),
          buffer.scratch_elements
              ? fmt::format(" scratch[{}]", format_index(*buffer.scratch_elements))
          : buffer.shared_elements > 0 ? fmt::format(" shared[{}]", buffer.shared_elements)
          : buffer.is_written          ? " out"
                                       : ""));
      if (!buffer.is_aligned) parameters.back() += " unaligned";
      if (buffer.weight_bytes)
        parameters.back() += fmt::format(" weights[{}]", *buffer.weight_bytes);
    }
    print_line(fmt::format("kernel {}({})", kernel.name, join(parameters, ", ")));
    if (kernel.thread_count > 0)
      print_line(fmt::format("{} in [0, {})", format_index(kernel.thread), kernel.thread_count));
    print_block(fmt::format("parallel {} in [0, {})", format_index(kernel.task),
                            format_index(kernel.task_count)),
                kernel.body);
    return std::move(text_);
  }

 private:
  // Variables are numbered by first use, which makes the output canonical.
  std::string format_index(const SymInt& value) {
    return to_string(value, [&](const ir::Atom& variable) {
      return names_.try_emplace(variable.id, variable.name + std::to_string(names_.size()))
          .first->second;
    });
  }

  std::string format_address(const Address& address) {
    return fmt::format("b{}[{}]{}{}", address.buffer, format_index(address.offset),
                       address.is_contiguous ? "" : " noncontiguous",
                       address.mask ? " if " + format_ir(address.mask) : "");
  }

  void print_line(const std::string& content) {
    text_.append(2 * indent_level_, ' ').append(content) += '\n';
  }

  void print_block(const std::string& header, const StatementBlock& body) {
    print_line(header + ":");
    ++indent_level_;
    for (const Instruction& instruction : body) {
      std::visit([&](const auto& operation) { print(operation, instruction.result); },
                 instruction.operation);
    }
    --indent_level_;
  }

  void print_definition(const Value& result, const std::string& content) {
    print_line(fmt::format("{}: {} = {}", format_ir(result), format_ir(result.type), content));
  }

  void print(const Literal& op, Value result) { print_definition(result, to_string(op.scalar)); }
  void print(const LaneIota& /*op*/, Value result) { print_definition(result, "lane_iota"); }
  void print(const IndexValue& op, Value result) {
    print_definition(result, "index " + format_index(op.index));
  }
  void print(const Splat& op, Value result) {
    print_definition(result, "splat " + format_ir(op.scalar));
  }
  void print(const Load& op, Value result) {
    print_definition(result, "load " + format_address(op.address));
  }
  void print(const ReadLocal& op, Value result) {
    print_definition(result, fmt::format("r{}", op.local.id));
  }
  void print(const Compute& op, Value result) {
    print_definition(
        result, fmt::format("{} {}", get_op_info(op.op).name,
                            join(op.operands, ", ", [](const Value& v) { return format_ir(v); })));
  }
  void print(const FastInnerProductStep& op, Value result) {
    print_definition(result, "fast_inner_product_step " +
                                 join(concatenate(std::vector{op.accumulator}, op.x, op.w), ", ",
                                      [](const Value& v) { return format_ir(v); }));
  }
  void print(const Dot& op, Value result) {
    print_definition(result, fmt::format("dot {}, {}, {}", format_ir(op.accumulator),
                                         format_ir(op.x), format_ir(op.packed_rhs)));
  }
  void print(const ReduceLanes& op, Value result) {
    print_definition(
        result, fmt::format("reduce_lanes {} {}", get_op_info(op.op).name, format_ir(op.vector)));
  }
  void print(const Shuffle& op, Value result) {
    print_definition(result,
                     fmt::format("shuffle {}, {} [{}]", format_ir(op.first), format_ir(op.second),
                                 join(op.lanes, " ", [](int l) { return std::to_string(l); })));
  }
  void print(const Store& op, Value /*result*/) {
    print_line(fmt::format("store {} to {}", format_ir(op.value), format_address(op.address)));
  }
  void print(const Prefetch& op, Value /*result*/) {
    print_line(fmt::format("prefetch b{} + {} bytes", op.buffer, format_index(op.byte_offset)));
  }
  void print(const WriteLocal& op, Value /*result*/) {
    print_line(fmt::format("r{} = {}", op.local.id, format_ir(op.value)));
  }
  void print(const Bind& op, Value /*result*/) {
    print_line(fmt::format("let {} = {}", format_index(op.variable), format_ir(op.value)));
  }
  void print(const For& op, Value /*result*/) {
    const std::string variable = format_index(op.variable);
    print_block(
        fmt::format("for {} in [{}, {})", variable, format_index(op.begin), format_index(op.end)),
        op.body);
  }
  void print(const Collective& op, Value result) {
    const std::string operands =
        join(op.operands, ", ", [](const Value& v) { return format_ir(v); });
    if (op.kind == Collective::Kind::kBarrier) {
      print_line("barrier");
    } else if (op.kind == Collective::Kind::kReduce) {
      print_definition(result, fmt::format("reduce_threads {} {} width {}", get_op_info(op.op).name,
                                           operands, op.width));
    } else {
      print_definition(result, "mma " + operands);
    }
  }
  void print(const If& op, Value /*result*/) {
    print_block("if " + format_ir(op.condition), op.then_block);
    if (!op.else_block.empty()) print_block("else", op.else_block);
  }

  std::string text_;
  size_t indent_level_ = 0;
  std::unordered_map<uint64_t, std::string> names_;
};

}  // namespace

std::string to_string(const Kernel& kernel) { return Printer().print(kernel); }

}  // namespace tensmith::loop
