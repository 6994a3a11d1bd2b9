#include <lld/Common/Driver.h>
#include <llvm/Support/CrashRecoveryContext.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Signals.h>
#include <llvm/Support/raw_ostream.h>
#include <sys/wait.h>

#include <csignal>
#include <mutex>
#include <thread>

#include "codegen/embedded_runtime.h"
#include "codegen/link/object_files.h"
#include "support/cancellation.h"
#include "support/containers.h"
#include "support/errors.h"

LLD_HAS_DRIVER(elf)

namespace tensmith::codegen {
namespace {

using Strings = std::vector<std::string>;

[[noreturn]] void throw_link_error(const std::string& cause) {
  throw std::system_error(std::make_error_code(std::errc::io_error),
                          "cannot link the model: " + cause);
}

// When lld first creates a file, LLVM permanently replaces the handlers for SIGINT, SIGTERM,
// SIGUSR1 and others. It does so only once, so this triggers it and restores the handlers.
void disable_llvm_signal_handlers() {
  std::vector<struct sigaction> actions(SIGSYS + 1);
  for (int number = 1; number <= SIGSYS; ++number) sigaction(number, nullptr, &actions[number]);
  llvm::sys::SetInterruptFunction(nullptr);
  for (int number = 1; number <= SIGSYS; ++number) {
    // Setting an action that ignores a signal would discard a pending one.
    struct sigaction current{};
    sigaction(number, nullptr, &current);
    if (current.sa_handler != actions[number].sa_handler)
      sigaction(number, &actions[number], nullptr);
  }
}

void run_lld(const Strings& arguments) {
  // One thread: lld's own pool would outlive the link, and hang the child of a later fork.
  const Strings command = concatenate(Strings{"ld.lld", "-shared", "--threads=1"}, arguments);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  static std::once_flag once;
  std::call_once(once, disable_llvm_signal_handlers);
  // Without recovery, a fatal error such as a full disk would end the process.
  llvm::CrashRecoveryContext::Enable();
  const lld::Result result =
      lld::lldMain(map(command, [](const std::string& word) { return word.c_str(); }), stream,
                   stream, {{lld::Gnu, &lld::elf::link}});
  llvm::CrashRecoveryContext::Disable();
  if (result.retCode != 0) throw_link_error(messages);
}

void run_program(const Strings& command) {
  const auto program = llvm::sys::findProgramByName(command[0]);
  if (!program) throw_invalid_input("the cross compiler {:?} is not on the PATH", command[0]);
  std::string error;
  const llvm::sys::ProcessInfo process = llvm::sys::ExecuteNoWait(
      *program, std::vector<llvm::StringRef>(command.begin(), command.end()), std::nullopt, {}, 0,
      &error);
  if (process.Pid == llvm::sys::ProcessInfo::InvalidPid)
    throw_link_error(command[0] + " failed. " + error);
  // WNOWAIT leaves the status for llvm::sys::Wait, whose own timeouts would take over SIGALRM.
  for (siginfo_t exit{};
       waitid(P_PID, process.Pid, &exit, WEXITED | WNOHANG | WNOWAIT) == 0 && exit.si_pid == 0;) {
    if (is_cancelled()) kill(process.Pid, SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (llvm::sys::Wait(process, std::nullopt, &error).ReturnCode != 0)
    throw_link_error(command[0] + " failed. " + error);
}

}  // namespace

void link_library(const Strings& objects, const Variant& variant, const LibraryOptions& options,
                  const std::filesystem::path& output) {
  const auto& [target, program] = variant;
  const std::string weights = output.string() + ".weights.o";
  const bool insert_weights_after_link =
      options.link_command.empty() && program.get_weight_bytes() > 0;
  write_weights_object(weights, program, target,
                       insert_weights_after_link ? WeightBytes::kAbsent : WeightBytes::kPresent);
  Strings arguments = concatenate(Strings{"-o", output, weights}, objects);
  if (options.embed_runtime) {
    arguments.push_back(output.string() + ".runtime.o");
    write_file(arguments.back(), get_embedded_runtime(target));
  }
  if (!options.link_command.empty()) {
    run_program(concatenate(options.link_command, Strings{"-shared"}, arguments,
                            Strings{"-lm", "-pthread"}));
    if (!std::filesystem::exists(output))
      throw_link_error(options.link_command[0] + " wrote no library");
    return;
  }
  // Empty stub libraries replace the system's, so that linking needs no sysroot. libpthread was a
  // separate library before glibc 2.34.
  const std::filesystem::path stubs = output.string() + ".stubs";
  std::filesystem::create_directory(stubs);
  for (const std::string name : {"libm.so.6", "libpthread.so.0", "libc.so.6"}) {
    write_empty_library(stubs / name, target);
    arguments.push_back("-l:" + name);
  }
  if (insert_weights_after_link) {
    arguments.push_back(output.string() + ".ld");
    write_file(
        arguments.back(),
        fmt::format(
            "SECTIONS {{ {0} ALIGN(CONSTANT(MAXPAGESIZE)) : {{ *({0}) }} }} INSERT AFTER .bss",
            kWeightsSection));
  }
  run_lld(concatenate(Strings{"-z", "now", "-L", stubs}, arguments));
  if (insert_weights_after_link) insert_weights(output, program);
}

}  // namespace tensmith::codegen
