#include "frontends/onnx/reader/external_data.h"

#include "support/containers.h"
#include "support/errors.h"

namespace tensmith::onnx {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

// All are canonical paths.
std::vector<fs::path> list_allowed_directories(const fs::path& model_path) {
  const fs::path canonical_directory = fs::canonical(fs::absolute(model_path).parent_path());
  // If `model_path` is a symbolic link, the data may be in the directory of its target.
  std::vector<fs::path> directories = {canonical_directory,
                                       fs::canonical(model_path).parent_path()};
  // In the Hugging Face cache, REPOSITORY/snapshots/REVISION/... links into REPOSITORY/blobs, whose
  // entries may link on into the blobs that all repositories share.
  for (fs::path revision = canonical_directory; revision.has_relative_path();
       revision = revision.parent_path()) {
    if (revision.parent_path().filename() != "snapshots") continue;
    const fs::path repository = revision.parent_path().parent_path();
    directories.push_back(repository / "blobs");
    directories.push_back(repository.parent_path() / "blobs");
  }
  return directories;
}

}  // namespace

const MappedFile& ExternalData::map_location(const fs::path& location) {
  const fs::path relative_path = location.lexically_normal();
  if (const auto entry = files_.find(relative_path); entry != files_.end()) return entry->second;
  if (relative_path.empty() || relative_path.is_absolute() || *relative_path.begin() == "..") {
    throw_invalid_input("the location {:?} is outside the model's directory", location.string());
  }
  const fs::path target =
      fs::weakly_canonical(fs::absolute(model_path_).parent_path() / relative_path);
  if (std::ranges::none_of(list_allowed_directories(model_path_),
                           std::bind_front(is_inside, target))) {
    throw_invalid_input(
        "the location {:?} is a symbolic link to {:?}, which is outside the model's directory",
        location.string(), target.string());
  }
  return files_[relative_path] = map_file(target);
}

std::vector<fs::path> ExternalData::get_mapped_paths() const {
  return map(files_, [&](const auto& entry) { return model_path_.parent_path() / entry.first; });
}

}  // namespace tensmith::onnx
