// Runs any compiled model with libtensmith_runtime alone.
#include <getopt.h>
#include <tensmith/runtime.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <iostream>
#include <stdexcept>

#include "tensor_files.h"

namespace {

namespace fs = std::filesystem;

constexpr const char* kUsage = R"(usage: run_model [OPTIONS] MODEL.so [INPUT...]

Inputs come in the model's order, as .npy files or as raw elements.
With none, the model's inputs and outputs are listed.

  -o, --output-dir DIR  where output_0.npy, output_1.npy, ... go (default: here)
      --threads N       by default, one for each core
      --time RUNS       print the median time of this many runs
)";

struct Options {
  std::vector<std::string> files;
  fs::path output_dir = ".";
  int threads = 0;
  int timed_runs = 0;
};

int parse_positive_integer(const std::string& text) {
  int value = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value < 1) {
    throw std::invalid_argument('"' + text + "\" is not a positive integer");
  }
  return value;
}

// Leaves `files` empty when the command line is invalid.
Options parse_options(int argc, char** argv) {
  constexpr std::array<option, 4> kOptions{{{"output-dir", required_argument, nullptr, 'o'},
                                            {"threads", required_argument, nullptr, 'j'},
                                            {"time", required_argument, nullptr, 't'},
                                            {}}};
  Options options;
  while (true) {
    switch (getopt_long(argc, argv, "o:", kOptions.data(), nullptr)) {
      case 'o': options.output_dir = optarg; break;
      case 'j': options.threads = parse_positive_integer(optarg); break;
      case 't': options.timed_runs = parse_positive_integer(optarg); break;
      case -1: options.files.assign(argv + optind, argv + argc); return options;
      default: return options;
    }
  }
}

void print_specs(const char* role, const std::vector<tensmith::TensorSpec>& specs) {
  for (const tensmith::TensorSpec& spec : specs) {
    std::cout << role << ' ' << spec.name << ": " << tensmith::ffi::dtype_name(spec.dtype) << '[';
    for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
      std::cout << (axis > 0 ? ", " : "") << spec.shape[axis].text;
    }
    std::cout << "]\n";
  }
}

void print_time(const tensmith::Model& model, tensmith::Model::Inputs inputs, int runs) {
  std::vector<std::chrono::duration<double, std::milli>> times(runs);
  for (auto& time : times) {
    const auto start = std::chrono::steady_clock::now();
    const auto outputs = model.run(inputs);
    time = std::chrono::steady_clock::now() - start;
  }
  std::ranges::sort(times);
  std::cout << "median of " << runs << " runs on " << model.threads()
            << " thread(s): " << times[runs / 2].count() << " ms\n";
}

void run_model(const Options& options) {
  const auto model = tensmith::Model::load(options.files[0], options.threads);
  const auto paths = std::span(options.files).subspan(1);
  if (paths.size() != model.inputs().size()) {
    print_specs("input", model.inputs());
    print_specs("output", model.outputs());
    if (paths.empty()) return;
    throw std::invalid_argument("the model takes " + std::to_string(model.inputs().size()) +
                                " input(s), got " + std::to_string(paths.size()));
  }

  std::vector<tensmith::ffi::Tensor> owners;
  std::vector<const DLTensor*> inputs;
  for (size_t i = 0; i < paths.size(); ++i) {
    owners.push_back(read_tensor(paths[i], model.inputs()[i]));
    inputs.push_back(&owners.back().dl_tensor());
  }
  const std::vector<tensmith::ffi::Tensor> outputs = model.run(inputs);

  fs::create_directories(options.output_dir);
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_npy(options.output_dir / ("output_" + std::to_string(i) + ".npy"),
              outputs[i].dl_tensor());
  }
  if (options.timed_runs > 0) print_time(model, inputs, options.timed_runs);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const Options options = parse_options(argc, argv);
    if (options.files.empty()) {
      std::cerr << kUsage;
      return 2;
    }
    run_model(options);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}
