// The files that hold a model's external tensors. A model is untrusted data, so it must not be
// able to read a file elsewhere on the machine into its weights.
#pragma once

#include <map>
#include <vector>

#include "support/mapped_file.h"

namespace tensmith::onnx {

class ExternalData {
 public:
  explicit ExternalData(std::filesystem::path model_path) : model_path_(std::move(model_path)) {}

  // Maps each file once. `location` is relative to the model's directory. Throws InvalidInput if it
  // escapes that directory, through ".." or through a symbolic link.
  const MappedFile& map_location(const std::filesystem::path& location);
  std::vector<std::filesystem::path> get_mapped_paths() const;

 private:
  std::filesystem::path model_path_;
  std::map<std::filesystem::path, MappedFile> files_;  // By location.
};

}  // namespace tensmith::onnx
