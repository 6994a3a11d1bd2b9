#pragma once

#include <memory>

#include "codegen/target.h"

namespace llvm {
class TargetMachine;
}

namespace tensmith::codegen {

// A TargetMachine is not thread-safe.
std::unique_ptr<llvm::TargetMachine> make_target_machine(const LlvmTarget& target);

}  // namespace tensmith::codegen
