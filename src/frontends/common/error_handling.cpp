#include "frontends/common/error_handling.h"

#include <tensmith/ffi/error.h>

#include "frontends/frontend.h"

namespace tensmith::frontends {

void with_error_context(const std::string& context, const std::function<void()>& action) {
  try {
    action();
  } catch (const InvalidInput& error) {
    throw_invalid_input("{}: {}", context, error.what());
  } catch (const std::overflow_error& error) {
    throw_invalid_input("{}: {}", context, error.what());
  } catch (const InputValuesRequired& error) {
    throw InputValuesRequired(fmt::format("{}: {}", context, error.what()), error.input_names);
  } catch (const Unsupported& error) {
    throw_unsupported("{}: {}", context, error.what());
  }
}

void run_speculatively(const std::function<void()>& action) {
  try {
    action();
  } catch (const InvalidInput&) {  // NOLINT(bugprone-empty-catch)
  } catch (const Unsupported&) {   // NOLINT(bugprone-empty-catch)
  } catch (const ffi::Error& error) {
    const std::string kind = error.kind();
    if (kind == "KeyboardInterrupt" || kind == "SystemExit" || kind == "MemoryError") throw;
  }
}

}  // namespace tensmith::frontends
