// The checksums in a model's file. docs/reference/formats.md says what each covers.
#pragma once

#include <string>

namespace tensmith::ffi {
class LibraryImage;
}  // namespace tensmith::ffi

namespace tensmith::runtime {

// Fills in the TensmithChecksums of a library that has just been linked.
__attribute__((visibility("default"))) void write_checksums(const std::string& path);

// Verifies all but the weights, which are better read through the loader's own mapping. Throws
// OSError on a mismatch. A library without checksums passes, here and below.
void verify_library_file(const std::string& path);

// Verifies the weights too, and returns whether the library has checksums.
bool verify_library_image(ffi::LibraryImage& image);

}  // namespace tensmith::runtime
