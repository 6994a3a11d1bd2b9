#include "ir/program/program.h"

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::ir {
namespace {

std::string format_ir(const Pointer& pointer) {
  // In the order of Pointer::Space.
  constexpr const char* kSpaces[] = {"input{}",     "output{}", "weights",
                                     "workspace{}", "result{}", "status"};
  const std::string base =
      fmt::format(fmt::runtime(kSpaces[static_cast<int>(pointer.space)]), pointer.io_index);
  return pointer.byte_offset == 0 ? base : base + " + " + to_string(pointer.byte_offset);
}

std::string format_ir(const Program& program, const Routine& routine) {
  auto format_pointers = [](const std::vector<Pointer>& all) {
    return map(all, [](const Pointer& pointer) { return format_ir(pointer); });
  };
  const Overloaded format_action{
      [&](const Launch& launch) {
        const Step& step = program.steps[launch.step];
        const auto sizes = map(step.sizes, [](const SymInt& size) { return to_string(size); });
        return fmt::format("{}({}){}  # {}", program.kernels[step.kernel].name,
                           join(concatenate(sizes, format_pointers(step.pointers)), ", "),
                           step.is_passthrough_copy ? " unless in place" : "",
                           join(step.source_nodes, ", "));
      },
      [](const SizeDefinition& let) {
        return fmt::format("let {} = {}", to_string(let.variable), to_string(let.value));
      },
      [](const ReadSize& read) {
        return fmt::format("let {} = load {}", to_string(read.variable), format_ir(read.from));
      },
      [](const ShapeAssert& shape_assert) {
        return fmt::format("require {} == 0", to_string(shape_assert.residual));
      },
      [](const AllocateWorkspace& space) {
        return fmt::format("allocate a workspace of {} bytes", to_string(space.bytes));
      },
      [](const AllocateOutput& output) {
        return fmt::format("allocate output{}", output.io_index);
      },
      [&](const RunControl& run) {
        return fmt::format("{}({}) {}", run.control.iteration ? "loop" : "if",
                           join(format_pointers(run.operands), ", "),
                           join(run.bodies, " else ", [&](const Routine& body) {
                             return "{\n" + format_ir(program, body) + "}";
                           }));
      },
  };
  return indent_lines(join(routine.actions, "", [&](const Action& action) {
    return std::visit(format_action, action) + "\n";
  }));
}

}  // namespace

std::string to_string(const Program& program) {
  std::string dump;
  for (const loop::Kernel& kernel : program.kernels) dump += to_string(kernel) + "\n";
  return dump + "schedule:\n" + format_ir(program, program.main);
}

}  // namespace tensmith::ir
