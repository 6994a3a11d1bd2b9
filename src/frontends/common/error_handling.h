#pragma once

#include <functional>
#include <string>

namespace tensmith::frontends {

// Runs `action`, and prefixes `context` to the message of any user error that it throws.
void with_error_context(const std::string& context, const std::function<void()>& action);

// Runs a conversion that the user did not request, and discards the error with which a converter
// or a custom operator rejects it.
void run_speculatively(const std::function<void()>& action);

}  // namespace tensmith::frontends
