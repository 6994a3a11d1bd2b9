// Compiles the host schedule to native code, so no graph is interpreted at run time. Branch and
// loop bodies are inlined, and every size variable is a stack slot.
#include <llvm/IR/Module.h>
#include <tensmith/model_abi.h>

#include <cstddef>

#include "codegen/llvm/emitters.h"
#include "ir/sym/random_seed.h"
#include "support/cancellation.h"
#include "support/containers.h"

namespace tensmith::codegen {
namespace {

using llvm::BasicBlock;
using llvm::Value;
using Values = std::vector<Value*>;

// The memory of one routine while it runs.
struct Frame {
  const ir::Routine& routine;
  Values inputs;
  Values outputs;
  Values workspaces;
  Values results;
  Values owned;  // Released when the routine returns.
};

class EntryEmitter {
 public:
  EntryEmitter(llvm::Module& module, const ir::Program& program, bool is_for_device)
      : module_(module),
        program_(program),
        is_for_device_(is_for_device),
        b_(module.getContext()),
        checked_(b_, IndexEmitter::Overflow::kRecorded),
        indices_(b_, IndexEmitter::Overflow::kImpossible) {}

  llvm::Function* emit() {
    function_ = llvm::Function::Create(
        llvm::FunctionType::get(b_.getInt32Ty(), std::vector<llvm::Type*>(4, b_.getPtrTy()), false),
        llvm::Function::InternalLinkage, "run", module_);
    function_->setDoesNotThrow();
    // The function is large and its run time is negligible, so it is not optimized.
    function_->addFnAttr(llvm::Attribute::OptimizeNone);
    function_->addFnAttr(llvm::Attribute::NoInline);
    b_.SetInsertPoint(create_basic_block());
    size_t words = ir::kMaxRank;
    for (const ir::Step& step : program_.steps)
      words = std::max(words, step.sizes.size() + step.pointers.size());
    words_ = b_.CreateAlloca(b_.getInt64Ty(), b_.getInt64(words));
    launch_ = b_.CreateAlloca(b_.getInt64Ty(), b_.getInt64(sizeof(TensmithLaunch) / 8));
    status_ = b_.CreateAlloca(b_.getInt64Ty(), b_.getInt64(2));
    b_.CreateStore(b_.getInt64(0), status_);

    for (size_t i = 0; i < program_.sizes.size(); ++i)
      assign_variable(program_.sizes[i], load_integer(get_word_address(function_->getArg(2), i)));
    if (uses_random_seed(program_)) {
      emit_return_if_zero(
          call_host(offsetof(TensmithHost, draw_random_seed), b_.getInt64Ty(), {words_}));
      assign_variable(ir::get_random_seed_variable(), load_integer(words_));
    }
    emit_routine(program_.main, map(iota_vector(0, program_.main.inputs.size()), [&](int i) {
                   return load_pointer(get_word_address(function_->getArg(1), i));
                 }));
    b_.CreateRet(b_.getInt32(0));
    return function_;
  }

 private:
  BasicBlock* create_basic_block() { return BasicBlock::Create(b_.getContext(), "", function_); }
  Value* get_word_address(Value* array, size_t index) {
    return b_.CreateConstGEP1_64(b_.getInt64Ty(), array, index);
  }
  Value* load_integer(Value* from) {
    return b_.CreateAlignedLoad(b_.getInt64Ty(), from, llvm::Align(1));
  }
  Value* load_pointer(Value* from) { return b_.CreateLoad(b_.getPtrTy(), from); }
  Value* load_bool(Value* from) { return b_.CreateIsNotNull(b_.CreateLoad(b_.getInt8Ty(), from)); }
  Value* get_null_pointer() { return llvm::Constant::getNullValue(b_.getPtrTy()); }

  Value* create_stack_slot(Value* initial) {
    BasicBlock& entry = function_->getEntryBlock();
    Value* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(initial->getType());
    b_.CreateStore(initial, slot);
    return slot;
  }

  void assign_variable(const ir::SymInt& variable, Value* value) {
    const auto [entry, is_new] = variables_.try_emplace(variable.as_atom()->id);
    if (!is_new) {
      b_.CreateStore(value, entry->second);
      return;
    }
    entry->second = create_stack_slot(value);
    checked_.bind_variable(variable, entry->second);
    indices_.bind_variable(variable, entry->second);
  }

  Value* call_host(size_t member, llvm::Type* result, const Values& extra_arguments) {
    Value* call = function_->getArg(0);
    const Values arguments = concatenate(Values{call}, extra_arguments);
    auto* type = llvm::FunctionType::get(
        result, map(arguments, [](Value* a) { return a->getType(); }), false);
    return b_.CreateCall(type, load_pointer(get_word_address(load_pointer(call), member / 8)),
                         arguments);
  }

  void emit_if(Value* condition, llvm::function_ref<void()> body) {
    if (condition == b_.getFalse()) return;
    BasicBlock* inside = create_basic_block();
    BasicBlock* after = create_basic_block();
    b_.CreateCondBr(condition, inside, after);
    b_.SetInsertPoint(inside);
    body();
    if (b_.GetInsertBlock()->getTerminator() == nullptr) b_.CreateBr(after);
    b_.SetInsertPoint(after);
  }

  // Host functions return zero after recording an error.
  Value* emit_return_if_zero(Value* status) {
    emit_if(b_.CreateIsNull(status), [&] { b_.CreateRet(b_.getInt32(-1)); });
    return status;
  }

  void emit_failure_check(Value* condition, TensmithFailure failure, const std::string& message) {
    emit_if(condition, [&] {
      Value* invalid_index = failure == kTensmithBadIndex
                                 ? load_integer(get_word_address(status_, 1))
                                 : b_.getInt64(0);
      call_host(offsetof(TensmithHost, fail), b_.getVoidTy(),
                {b_.getInt64(failure), create_string_constant(module_, message), invalid_index});
      b_.CreateRet(b_.getInt32(-1));
    });
  }

  // Checks for overflow; used for sizes that determine allocations.
  Value* emit_checked_size(const ir::SymInt& size) {
    Value* value = checked_.emit_value(size);
    emit_failure_check(checked_.consume_overflow_flag(), kTensmithBadSizes,
                       "a tensor would be too large to address");
    return value;
  }

  Value* emit_byte_size(const ir::TensorType& type) {
    return emit_checked_size(get_element_count(type.shape) * type.dtype.get_byte_size());
  }
  Value* emit_allocate(Value* bytes) {
    return emit_return_if_zero(call_host(offsetof(TensmithHost, allocate), b_.getPtrTy(), {bytes}));
  }
  void emit_release(Value* memory) {
    call_host(offsetof(TensmithHost, release), b_.getVoidTy(), {memory});
  }
  void emit_copy(Value* to, Value* from, Value* bytes) {
    if (is_for_device_) {
      emit_return_if_zero(
          call_host(offsetof(TensmithHost, copy), b_.getInt64Ty(), {to, from, bytes}));
    } else {
      b_.CreateMemCpy(to, {}, from, {}, bytes);
    }
  }
  // Returns a host-accessible address of a scalar that a kernel has written.
  Value* copy_scalar_to_host(Value* scalar, int64_t bytes) {
    if (!is_for_device_) return scalar;
    emit_return_if_zero(call_host(offsetof(TensmithHost, read), b_.getInt64Ty(),
                                  {words_, scalar, b_.getInt64(bytes)}));
    return words_;
  }

  Value* emit_address(const Frame& frame, const ir::Pointer& pointer) {
    using enum ir::Pointer::Space;
    Value* start = pointer.space == kWeights ? function_->getArg(3) : status_;
    if (pointer.space == kInput) start = frame.inputs[pointer.io_index];
    if (pointer.space == kOutput) start = frame.outputs[pointer.io_index];
    if (pointer.space == kWorkspace) start = frame.workspaces[pointer.io_index];
    if (pointer.space == kResult) start = frame.results[pointer.io_index];
    return indices_.emit_address(b_.getInt8Ty(), start, pointer.byte_offset);
  }

  // Returns the outputs, which the caller then owns.
  Values emit_routine(const ir::Routine& routine, Values inputs) {
    Frame frame{routine, std::move(inputs), Values(routine.outputs.size())};
    for (const ir::Action& action : routine.actions)
      std::visit([&](const auto& a) { emit_action(frame, a); }, action);
    if (&routine != &program_.main)
      std::ranges::for_each(frame.owned, [&](Value* memory) { emit_release(memory); });
    return frame.outputs;
  }

  void emit_action(Frame& /*frame*/, const ir::SizeDefinition& let) {
    assign_variable(let.variable, emit_checked_size(let.value));
  }
  void emit_action(Frame& frame, const ir::ReadSize& read) {
    assign_variable(read.variable, load_integer(copy_scalar_to_host(emit_address(frame, read.from),
                                                                    sizeof(int64_t))));
  }
  void emit_action(Frame& /*frame*/, const ir::ShapeAssert& assertion) {
    Value* value = checked_.emit_value(assertion.residual);
    emit_failure_check(b_.CreateOr(b_.CreateIsNotNull(value), checked_.consume_overflow_flag()),
                       kTensmithBadSizes, assertion.message);
  }
  void emit_action(Frame& frame, const ir::AllocateWorkspace& workspace) {
    frame.owned.push_back(
        frame.workspaces.emplace_back(emit_allocate(emit_checked_size(workspace.bytes))));
  }

  void emit_action(Frame& frame, const ir::AllocateOutput& output) {
    const ir::TensorType& type = frame.routine.outputs[output.io_index].type;
    if (&frame.routine != &program_.main) {
      frame.outputs[output.io_index] = emit_allocate(emit_byte_size(type));
      return;
    }
    for (size_t axis = 0; axis < type.shape.size(); ++axis)
      b_.CreateStore(emit_checked_size(type.shape[axis]), get_word_address(words_, axis));
    frame.outputs[output.io_index] =
        emit_return_if_zero(call_host(offsetof(TensmithHost, allocate_output), b_.getPtrTy(),
                                      {b_.getInt64(output.io_index), words_}));
  }

  void emit_action(Frame& frame, const ir::Launch& launch) {
    const ir::Step& step = program_.steps[launch.step];
    if (!step.is_passthrough_copy) {
      emit_launch(frame, launch);
      return;
    }
    emit_if(b_.CreateICmpNE(emit_address(frame, step.pointers[0]),
                            emit_address(frame, step.pointers[1])),
            [&] { emit_launch(frame, launch); });
  }

  void emit_launch(Frame& frame, const ir::Launch& launch) {
    throw_if_cancelled();
    const ir::Step& step = program_.steps[launch.step];
    size_t slot = 0;
    for (const ir::SymInt& size : step.sizes)
      b_.CreateStore(indices_.emit_value(size), get_word_address(words_, slot++));
    for (const ir::Pointer& pointer : step.pointers)
      b_.CreateStore(emit_address(frame, pointer), get_word_address(words_, slot++));
    auto set_field = [&](size_t member, Value* value) {
      b_.CreateStore(value, get_word_address(launch_, member / 8));
    };
    set_field(offsetof(TensmithLaunch, kernel),
              is_for_device_ ? get_null_pointer()
                             : declare_kernel(module_, program_.kernels[step.kernel]));
    set_field(offsetof(TensmithLaunch, arguments), words_);
    set_field(offsetof(TensmithLaunch, step), b_.getInt64(launch.step));
    set_field(offsetof(TensmithLaunch, tasks), indices_.emit_value(step.task_count));
    set_field(offsetof(TensmithLaunch, scratch_bytes), emit_checked_size(step.scratch_bytes));
    set_field(offsetof(TensmithLaunch, cycles), indices_.emit_value(step.cost));
    set_field(offsetof(TensmithLaunch, operations), indices_.emit_value(step.operation_count));
    set_field(offsetof(TensmithLaunch, weight_bytes), indices_.emit_value(step.weight_bytes));
    set_field(offsetof(TensmithLaunch, data_bytes), indices_.emit_value(step.data_bytes));
    emit_return_if_zero(call_host(offsetof(TensmithHost, launch), b_.getInt64Ty(), {launch_}));
    // On a device, the host reads the status at the next synchronization.
    for (size_t check = 0; !is_for_device_ && check < step.checks.size(); ++check) {
      emit_failure_check(b_.CreateICmpEQ(load_integer(status_), b_.getInt64(check + 1)),
                         kTensmithBadIndex, step.checks[check]);
    }
  }

  void emit_action(Frame& frame, const ir::RunControl& run) {
    const Values operands =
        map(run.operands, [&](const ir::Pointer& pointer) { return emit_address(frame, pointer); });
    for (const ir::SymInt& variable : run.control.variables)
      assign_variable(variable, b_.getInt64(0));
    const Values owned = map(run.control.results,
                             [&](const auto&) { return create_stack_slot(get_null_pointer()); });
    const Values results =
        run.control.iteration ? emit_loop(run, operands, owned) : emit_branch(run, operands, owned);
    for (size_t i = 0; i < results.size(); ++i) {
      frame.results.push_back(load_pointer(results[i]));
      frame.owned.push_back(load_pointer(owned[i]));
    }
  }

  using Assignments = std::vector<std::pair<ir::SymInt, Value*>>;

  // Assigns the control op's size variables in `shape` from `actual`. Axes are aligned from the
  // end, since a stacked result has an extra leading axis.
  void match_size_variables(const ir::ControlFlow& control, const ir::Shape& shape,
                            const ir::Shape& actual, Assignments& assignments) {
    for (size_t axis = 0; axis < actual.size(); ++axis) {
      const ir::SymInt& extent = shape[shape.size() - actual.size() + axis];
      if (contains(control.variables, extent))
        assignments.emplace_back(extent, indices_.emit_value(actual[axis]));
    }
  }

  void assign_variable(const Assignments& assignments) {
    for (const auto& [variable, value] : assignments) assign_variable(variable, value);
  }

  // This and emit_loop return the stack slots that hold the results.
  Values emit_branch(const ir::RunControl& branch, const Values& operands, const Values& owned) {
    Value* condition = load_bool(copy_scalar_to_host(operands[0], 1));
    for (const ir::Routine& body : branch.bodies) {
      emit_if(condition, [&] {
        const Values outputs = emit_routine(body, subrange(operands, 1));
        Assignments sizes;
        for (size_t i = 0; i < outputs.size(); ++i) {
          b_.CreateStore(outputs[i], owned[i]);
          match_size_variables(branch.control, branch.control.results[i].shape,
                               body.outputs[i].type.shape, sizes);
        }
        assign_variable(sizes);
      });
      condition = b_.CreateNot(condition);
    }
    return owned;
  }

  Values emit_loop(const ir::RunControl& loop, const Values& operands, const Values& owned) {
    const ir::ControlFlow& control = loop.control;
    const ir::Routine& body = loop.bodies[0];
    // A carried value starts as an operand, which the loop does not own.
    Values current = owned;
    Assignments sizes;
    for (int i = 0; i < control.carried_count; ++i) {
      current[i] = create_stack_slot(operands[i + 1]);
      match_size_variables(control, control.results[i].shape, loop.operand_types[i + 1].shape,
                           sizes);
    }
    assign_variable(sizes);
    assign_variable(*control.iteration, b_.getInt64(0));
    Value* trip_count = control.max_trip_count ? emit_checked_size(*control.max_trip_count)
                                               : b_.getInt64(INT64_MAX);
    Value* continue_flag = create_stack_slot(load_bool(copy_scalar_to_host(operands[0], 1)));

    BasicBlock* loop_header = create_basic_block();
    b_.CreateBr(loop_header);
    b_.SetInsertPoint(loop_header);
    Value* iteration = indices_.emit_value(*control.iteration);
    emit_if(b_.CreateAnd(b_.CreateLoad(b_.getInt1Ty(), continue_flag),
                         b_.CreateICmpSLT(iteration, trip_count)),
            [&] {
              Values inputs = subrange(operands, 1);
              for (int i = 0; i < control.carried_count; ++i) inputs[i] = load_pointer(current[i]);
              const Values outputs = emit_routine(body, inputs);
              b_.CreateStore(load_bool(copy_scalar_to_host(outputs[0], 1)), continue_flag);
              emit_release(outputs[0]);
              sizes.clear();
              for (int i = 0; i < std::ssize(owned); ++i) {
                const ir::TensorType& actual = body.outputs[i + 1].type;
                const size_t first = sizes.size();
                match_size_variables(control, control.results[i].shape, actual.shape, sizes);
                if (i < control.carried_count) {
                  emit_release(load_pointer(owned[i]));
                  b_.CreateStore(outputs[i + 1], owned[i]);
                  b_.CreateStore(outputs[i + 1], current[i]);
                  continue;
                }
                for (const auto& [variable, value] : subrange(sizes, first)) {
                  emit_failure_check(
                      b_.CreateAnd(b_.CreateIsNotNull(iteration),
                                   b_.CreateICmpNE(value, indices_.emit_value(variable))),
                      kTensmithBadSizes,
                      loop.source_node + ": the values to stack differ in shape");
                }
                append_to_stack(owned[i], iteration, outputs[i + 1], emit_byte_size(actual));
              }
              assign_variable(sizes);
              assign_variable(*control.iteration, b_.CreateAdd(iteration, b_.getInt64(1)));
              b_.CreateBr(loop_header);
            });
    return current;
  }

  // The capacity doubles whenever `count` is zero or a power of two.
  void append_to_stack(Value* stack, Value* count, Value* item, Value* item_bytes) {
    Value* used = b_.CreateMul(count, item_bytes);
    emit_if(b_.CreateIsNull(b_.CreateAnd(count, b_.CreateSub(count, b_.getInt64(1)))), [&] {
      Value* larger = emit_allocate(b_.CreateAdd(b_.CreateAdd(used, used), item_bytes));
      emit_copy(larger, load_pointer(stack), used);
      emit_release(load_pointer(stack));
      b_.CreateStore(larger, stack);
    });
    emit_copy(b_.CreateGEP(b_.getInt8Ty(), load_pointer(stack), used), item, item_bytes);
    emit_release(item);
  }

  llvm::Module& module_;
  const ir::Program& program_;
  bool is_for_device_;
  llvm::IRBuilder<> b_;
  IndexEmitter checked_;
  IndexEmitter indices_;
  llvm::Function* function_ = nullptr;
  std::unordered_map<uint64_t, Value*> variables_;
  Value* words_ = nullptr;  // The shape or the arguments being passed.
  Value* launch_ = nullptr;
  Value* status_ = nullptr;
};

}  // namespace

bool uses_random_seed(const ir::Program& program) {
  return std::ranges::any_of(program.steps, [](const ir::Step& step) {
    return contains(step.sizes, ir::get_random_seed_variable());
  });
}

llvm::Function* emit_entry(llvm::Module& module, const ir::Program& program, bool is_for_device) {
  return EntryEmitter(module, program, is_for_device).emit();
}

}  // namespace tensmith::codegen
