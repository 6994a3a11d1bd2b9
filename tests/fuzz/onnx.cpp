// Fuzzes the ONNX importer: any input must produce a valid graph or a user-facing error.
#include "frontends/onnx/importer.h"
#include "support/errors.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tensmith;  // NOLINT(google-build-using-namespace)
  try {
    // Evaluating constants would run the whole compiler.
    auto evaluate = [](const ir::Graph&, ir::NodeId) { return std::nullopt; };
    auto read = [&] { return onnx::parse_model({data, size}); };
    verify(onnx::create_frontend(read, {.evaluate = evaluate})->import_model().graph);
  } catch (const InvalidInput&) {
    return 0;
  } catch (const Unsupported&) {
    return 0;
  } catch (const std::overflow_error&) {
    return 0;
  }
  return 0;
}
