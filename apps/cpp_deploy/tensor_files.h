// Tensors on disk. Failures are thrown as exceptions that name the file.
#pragma once

#include <tensmith/runtime.h>

#include <filesystem>

// Reads a .npy file. Any other file holds the raw, row-major elements of `input`, and its length
// determines at most one dynamic dimension.
tensmith::ffi::Tensor read_tensor(const std::filesystem::path& path,
                                  const tensmith::TensorSpec& input);

// Replaces an existing file atomically.
void write_npy(const std::filesystem::path& path, const DLTensor& tensor);
