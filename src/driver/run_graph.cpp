#include <tensmith/runtime.h>

#include <cstdlib>

#include "driver/compile.h"
#include "support/containers.h"

namespace tensmith::driver {
namespace {

namespace fs = std::filesystem;

class TemporaryDirectory {
 public:
  TemporaryDirectory() : path_(fs::temp_directory_path() / "tensmith-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "cannot create directory " + path_);
    }
  }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

std::vector<ir::Constant> run_graph(const ir::Graph& graph,
                                    const std::vector<ir::Constant>& inputs) {
  const TemporaryDirectory directory;
  const fs::path library = directory.path() / "constants.so";
  compile([&] { return graph; }, {.target = resolve_target({}, 0), .mode = Mode::kConstantFolding},
          library);
  const Model model = Model::load(library, {.verify = false});

  auto shapes = map(model.inputs(), [](const TensorSpec& spec) {
    return map(spec.shape, [](const Dimension& dimension) { return dimension.size; });
  });
  const auto tensors = map(iota_vector(0, inputs.size()), [&](int i) {
    return DLTensor{.data = const_cast<std::byte*>(inputs[i].data.get()),
                    .device = {kDLCPU, 0},
                    .ndim = static_cast<int>(shapes[i].size()),
                    .dtype = storage_dtype(model.inputs()[i].dtype),
                    .shape = shapes[i].data()};
  });
  return map(model.run(map(tensors, [](const DLTensor& tensor) { return &tensor; })),
             [](const ffi::Tensor& output) {
               return ir::Constant{
                   {std::make_shared<ffi::Tensor>(output), static_cast<std::byte*>(output->data)},
                   static_cast<size_t>(output.size() * output.dtype().bits / 8)};
             });
}

}  // namespace tensmith::driver
