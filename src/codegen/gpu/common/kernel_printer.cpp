// Prints a loop IR kernel as C. Vectors are scalarized, except for provably aligned loads and
// stores.
#include <map>

#include "codegen/gpu/common/index_printer.h"
#include "codegen/gpu/common/scalar_printer.h"
#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::codegen::gpu {
namespace {

using ir::ScalarOp;
using Lanes = std::vector<std::string>;

constexpr int kWordBytes = 4;
constexpr int kMaxAccessBytes = 16;

class KernelPrinter {
 public:
  KernelPrinter(const loop::Kernel& kernel, const Dialect& dialect)
      : kernel_(kernel), dialect_(dialect), indices_(out_), values_(kernel.value_count) {}

  std::string print() {
    for (const ir::SymInt& size : kernel_.sizes) {
      const std::string name = fmt::format("size{}", parameters_.size());
      parameters_.push_back("i64 " + name);
      indices_.bind_variable(size, {{name}});
    }
    // The runtime limits the block count to 32 bits.
    indices_.bind_variable(kernel_.task, {{out_.define_value("i32", "BLOCK"), 2e9}});
    indices_.bind_variable(kernel_.thread,
                           {{out_.define_value("i32", "THREAD"), 1.0 * kernel_.thread_count}});
    declare_buffers();
    out_.write_line("GRID_DEPENDENCY_SYNC;");
    for (const loop::Local& local : kernel_.locals) {
      locals_.push_back(map(iota_vector(0, local.type.lanes), [&](int) {
        return out_.declare_variable(get_c_type(local.type.dtype), "0");
      }));
    }
    print(kernel_.body);
    return fmt::format("KERNEL({}) {}({}) {{\n{}}}\n", kernel_.thread_count, kernel_.name,
                       join(parameters_, ", "), out_.get_text());
  }

 private:
  // The compiler may hoist loads through a __restrict__ pointer above the grid dependency sync, so
  // only weights are marked __restrict__.
  void declare_pointer_parameter(const std::string& name, const std::string& type, bool is_written,
                                 bool is_weights = false) {
    const std::string pointer = fmt::format("GLOBAL {}{}*", is_written ? "" : "const ", type);
    if (dialect_.has_raw_pointers) {
      parameters_.push_back(
          fmt::format("{} {}{}", pointer, is_weights ? "__restrict__ " : "", name));
      return;
    }
    parameters_.push_back(fmt::format("GLOBAL u8* {0}_base, i64 {0}_start", name));
    out_.write_line(fmt::format("{1} {0} = ({1})({0}_base + {0}_start);", name, pointer));
  }

  void declare_buffers() {
    std::vector<int> scratch;
    for (int id = 0; id < std::ssize(kernel_.buffers); ++id) {
      const loop::Buffer& buffer = kernel_.buffers[id];
      const std::string type = get_memory_type(buffer.dtype);
      if (buffer.scratch_elements) {
        scratch.push_back(id);
      } else if (buffer.shared_elements > 0) {
        out_.add_declaration(
            fmt::format("DECLARE_SHARED({}, b{}, {});", type, id, buffer.shared_elements));
      } else {
        declare_pointer_parameter(fmt::format("b{}", id), type, buffer.is_written,
                                  buffer.weight_bytes.has_value());
        if (buffer.weight_bytes > 0)
          out_.write_line(fmt::format("PREFETCH(b{}, {});", id, *buffer.weight_bytes));
      }
    }
    if (!scratch.empty()) declare_pointer_parameter("scratch", "u8", true);
    for (const int id : scratch) {
      const IndexExpression start =
          indices_.print_value(kernel_.task * kernel_.get_scratch_offset(kernel_.buffers.size()) +
                               kernel_.get_scratch_offset(id));
      out_.write_line(fmt::format("GLOBAL {0}* b{1} = (GLOBAL {0}*)(scratch + {2});",
                                  get_memory_type(kernel_.buffers[id].dtype), id, start.text));
    }
  }

  const Lanes& operator[](const loop::Value& value) const { return values_[value.id]; }
  template <typename Function>
  static Lanes map_lanes(loop::Type type, Function function) {
    return map(iota_vector(0, type.lanes), function);
  }

  void print(const loop::StatementBlock& block) {
    local_values_.clear();
    for (const loop::Instruction& instruction : block) {
      std::visit(
          [&](const auto& operation) {
            if constexpr (requires { print_statement(operation); }) {
              print_statement(operation);
            } else if constexpr (requires { print_value(operation, instruction.result.type); }) {
              Lanes result = print_value(operation, instruction.result.type);
              if (instruction.result) values_[instruction.result.id] = std::move(result);
            } else {
              internal_assert(false, "GPU kernel {} has no CPU-only instruction", kernel_.name);
            }
          },
          instruction.operation);
    }
    local_values_.clear();
  }

  std::string record_integer(const IndexExpression& integer) {
    std::string text = "(" + integer.to_int64_text() + ")";
    integers_[text] = integer;
    return text;
  }

  static Lanes print_value(const loop::Literal& literal, loop::Type /*type*/) {
    return {format_literal(literal.scalar)};
  }
  Lanes print_value(const loop::LaneIota& /*iota*/, loop::Type type) {
    return map_lanes(type,
                     [&](int lane) { return record_integer(IndexPrinter::create_constant(lane)); });
  }
  Lanes print_value(const loop::IndexValue& value, loop::Type type) {
    return map_lanes(
        type, [&](int lane) { return record_integer(indices_.print_value(value.index, lane)); });
  }
  Lanes print_value(const loop::Splat& splat, loop::Type type) const {
    return map_lanes(type, [&](int) { return (*this)[splat.scalar][0]; });
  }
  Lanes print_value(const loop::Shuffle& shuffle, loop::Type /*type*/) const {
    return select_indices(concatenate((*this)[shuffle.first], (*this)[shuffle.second]),
                          shuffle.lanes);
  }
  Lanes print_value(const loop::Compute& compute, loop::Type type) {
    return map_lanes(type, [&](int lane) {
      const Lanes x = map(compute.operands, [&](const loop::Value& v) { return (*this)[v][lane]; });
      return compute_lane(compute.op, x, compute.operands[0].type.dtype, type.dtype);
    });
  }
  Lanes print_value(const loop::ReduceLanes& reduce, loop::Type type) {
    const Lanes& lanes = (*this)[reduce.vector];
    std::string total = lanes[0];
    for (const std::string& next : subrange(lanes, 1)) {
      if (!type.dtype.is_bool() || next != total)
        total = print_scalar_op(out_, dialect_, reduce.op, {total, next}, type.dtype, type.dtype);
    }
    return {total};
  }

  std::set<std::string> get_conjuncts(const std::string& mask) const {
    const auto it = conjuncts_.find(mask);
    return it == conjuncts_.end() ? std::set{mask} : it->second;
  }

  // Folds the redundant selects and casts of zero padding and 16-bit operands. A vector load can
  // then be stored directly to shared memory, and its latency is hidden until that store.
  std::string compute_lane(ScalarOp op, const Lanes& x, ir::DType from, ir::DType to) {
    const auto masked = zeroing_masks_.find(x[op == ScalarOp::kSelect ? 1 : 0]);
    if (op == ScalarOp::kSelect && masked != zeroing_masks_.end() && x[2] == format_literal({to}) &&
        std::ranges::includes(get_conjuncts(masked->second), get_conjuncts(x[0]))) {
      return x[1];
    }
    const auto widened = widened_.find(x[0]);
    if (op == ScalarOp::kCast && widened != widened_.end() && widened->second.second == to)
      return widened->second.first;

    std::string result = print_scalar_op(out_, dialect_, op, x, from, to);
    if (op == ScalarOp::kAnd && to.is_bool()) {
      std::set<std::string> both = get_conjuncts(x[0]);
      both.merge(get_conjuncts(x[1]));
      conjuncts_[result] = std::move(both);
    } else if (op == ScalarOp::kCast && from.is_float() && from.bits == 16 && to == ir::kFloat32) {
      widened_[result] = {x[0], from};
      if (masked != zeroing_masks_.end()) zeroing_masks_[result] = masked->second;
    }
    return result;
  }

  // The number of lanes per memory access.
  int get_access_width(const loop::Address& address, loop::Type type) const {
    const bool is_uniform =
        !address.mask ||
        std::ranges::count((*this)[address.mask], (*this)[address.mask][0]) == type.lanes;
    const int bytes = type.dtype.get_byte_size();
    if (!address.is_contiguous || !is_uniform || !kernel_.buffers[address.buffer].is_aligned ||
        bytes > kWordBytes) {
      return 1;
    }
    int lanes = std::min(type.lanes, kMaxAccessBytes / bytes);
    while (floor_mod(address.offset, lanes) != 0) lanes /= 2;
    return lanes * bytes < kWordBytes ? 1 : lanes;
  }

  static std::string get_word_vector_type(int words) {
    return words == 1 ? "u32" : fmt::format("uint{}", words);
  }
  static std::string format_word_vector(const Lanes& words) {
    if (words.size() == 1) return words[0];
    return fmt::format("make_uint{}({})", words.size(), join(words, ", "));
  }
  static Lanes pack_lanes(const Lanes& lanes, ir::DType dtype) {
    const size_t per_word = kWordBytes / dtype.get_byte_size();
    Lanes words(lanes.size() / per_word);
    for (size_t i = 0; i < lanes.size(); ++i) {
      const size_t shift = i % per_word * dtype.get_byte_size() * 8;
      const std::string bits = "(u32)" + to_bits(lanes[i], dtype);
      words[i / per_word] += shift == 0 ? bits : fmt::format(" | {} << {}", bits, shift);
    }
    return words;
  }

  // The lvalue of element `lane`, or of `words` 32-bit words starting there.
  std::string format_lvalue(const loop::Address& address, int lane, int words) {
    const IndexExpression offset = address.is_contiguous
                                       ? indices_.print_value(address.offset + lane)
                                       : indices_.print_value(address.offset, lane);
    if (words == 0) return fmt::format("b{}[{}]", address.buffer, offset.text);
    const loop::Buffer& buffer = kernel_.buffers[address.buffer];
    return fmt::format("*({} {}{}*)(b{} + {})", buffer.shared_elements > 0 ? "SHARED" : "GLOBAL",
                       buffer.is_written ? "" : "const ", get_word_vector_type(words),
                       address.buffer, offset.text);
  }

  Lanes print_value(const loop::Load& load, loop::Type type) {
    const loop::Address& address = load.address;
    const int step = get_access_width(address, type);
    const int bytes = type.dtype.get_byte_size();
    const int words = step == 1 ? 0 : step * bytes / kWordBytes;
    const std::string loaded_type =
        step == 1 ? get_c_type(type.dtype) : get_word_vector_type(words);
    Lanes lanes;
    for (int first = 0; first < type.lanes; first += step) {
      std::string source = format_lvalue(address, first, words);
      if (address.mask) {
        source = fmt::format("{} ? {} : {}", (*this)[address.mask][first], source,
                             format_word_vector(Lanes(std::max(words, 1), "0")));
      }
      const std::string loaded = kernel_.buffers[address.buffer].is_written
                                     ? out_.define_snapshot(loaded_type, source)
                                     : out_.define_value(loaded_type, source);
      for (int i = 0; i < step; ++i) {
        const std::string word =
            words <= 1 ? loaded : fmt::format("{}.{}", loaded, "xyzw"[i * bytes / kWordBytes]);
        const std::string bits = fmt::format("{} >> {}", word, i * bytes % kWordBytes * 8);
        lanes.push_back(
            step == 1 ? loaded
                      : out_.define_value(get_c_type(type.dtype), from_bits(bits, type.dtype)));
        if (address.mask) zeroing_masks_[lanes.back()] = (*this)[address.mask][first];
      }
    }
    return lanes;
  }

  void print_statement(const loop::Store& store) {
    const loop::Address& address = store.address;
    const loop::Type type = store.value.type;
    const int step = get_access_width(address, type);
    for (int first = 0; first < type.lanes; first += step) {
      const Lanes lanes = subrange((*this)[store.value], first, first + step);
      const Lanes words = step == 1 ? Lanes() : pack_lanes(lanes, type.dtype);
      const std::string target = format_lvalue(address, first, static_cast<int>(words.size()));
      out_.write_line(fmt::format("{}{} = {};",
                                  address.mask ? "if (" + (*this)[address.mask][first] + ") " : "",
                                  target, step == 1 ? lanes[0] : format_word_vector(words)));
    }
  }

  Lanes print_value(const loop::ReadLocal& read, loop::Type type) {
    const auto [entry, is_new] = local_values_.try_emplace(read.local.id);
    if (is_new) {
      entry->second = map(locals_[read.local.id], [&](const std::string& variable) {
        return out_.define_snapshot(get_c_type(type.dtype), variable);
      });
    }
    return entry->second;
  }

  void print_statement(const loop::WriteLocal& write) {
    const Lanes& lanes = local_values_[write.local.id] = (*this)[write.value];
    out_.write_line(join(iota_vector(0, lanes.size()), " ", [&](int lane) {
      return fmt::format("{} = {};", locals_[write.local.id][lane], lanes[lane]);
    }));
  }

  void print_statement(const loop::Bind& bind) {
    indices_.bind_variable(bind.variable, map((*this)[bind.value], [&](const std::string& lane) {
                             const auto it = integers_.find(lane);
                             return it == integers_.end() ? IndexExpression{lane} : it->second;
                           }));
  }

  void print_statement(const loop::For& loop) {
    const IndexExpression begin = indices_.print_value(loop.begin);
    const IndexExpression end = indices_.print_value(loop.end);
    const IndexExpression counter{out_.create_unique_name(),
                                  std::max(begin.magnitude, end.magnitude)};
    // The schedule controls unrolling; further unrolling by the compiler spills registers.
    constexpr int64_t kMaxUnrollCount = 16;
    if (std::ssize(loop.body) > kMaxUnrollCount * 4) out_.write_line("#pragma unroll 1");
    out_.write_block(fmt::format("for ({0} {1} = {2}; {1} < {3}; ++{1})", counter.get_type_name(),
                                 counter.text, begin.text, end.text),
                     [&] {
                       indices_.bind_variable(loop.variable, {counter});
                       print(loop.body);
                     });
  }

  void print_statement(const loop::If& branch) {
    out_.write_block(fmt::format("if ({})", (*this)[branch.condition][0]),
                     [&] { print(branch.then_block); });
    if (!branch.else_block.empty()) out_.write_block("else", [&] { print(branch.else_block); });
  }

  Lanes print_value(const loop::Collective& collective, loop::Type /*type*/) {
    switch (collective.kind) {
      case loop::Collective::Kind::kBarrier: out_.write_line("BARRIER;"); return {};
      case loop::Collective::Kind::kReduce:
        return {dialect_.print_thread_reduction(
            out_, dialect_, collective, (*this)[collective.operands[0]][0], kernel_.thread_count)};
      default: return print_mma(collective.operands);
    }
  }

  Lanes print_mma(const std::vector<loop::Value>& operands) {
    const ir::DType dtype = operands[1].type.dtype;
    const Lanes fragments = map(subrange(operands, 1), [&](const loop::Value& value) {
      const Lanes words =
          dtype == ir::kFloat32
              ? map((*this)[value], [](const auto& x) { return "float_to_tf32(" + x + ")"; })
              : pack_lanes((*this)[value], dtype);
      return out_.define_value("uint4", format_word_vector(words));
    });
    Lanes accumulators =
        map((*this)[operands[0]], [&](const auto& x) { return out_.declare_variable("float", x); });
    out_.write_line(fmt::format("MMA_X2(MMA_KIND_{}, {});", to_string(dtype),
                                join(concatenate(accumulators, fragments), ", ")));
    return accumulators;
  }

  const loop::Kernel& kernel_;
  const Dialect& dialect_;
  SourceWriter out_;
  IndexPrinter indices_;
  Lanes parameters_;
  std::vector<Lanes> values_;
  std::vector<Lanes> locals_;
  std::map<int, Lanes> local_values_;  // Known values of locals in the current basic block.
  // Known properties of lane values, keyed by their source text.
  std::unordered_map<std::string, IndexExpression> integers_;
  std::unordered_map<std::string, std::set<std::string>> conjuncts_;
  std::unordered_map<std::string, std::string> zeroing_masks_;
  std::unordered_map<std::string, std::pair<std::string, ir::DType>> widened_;
};

}  // namespace

std::string print_kernels(std::span<const loop::Kernel> kernels, const Dialect& dialect) {
  std::string source(dialect.prelude);
  for (const loop::Kernel& kernel : kernels) {
    if (kernel.thread_count > 0) source += "\n" + KernelPrinter(kernel, dialect).print();
  }
  return source;
}

}  // namespace tensmith::codegen::gpu
