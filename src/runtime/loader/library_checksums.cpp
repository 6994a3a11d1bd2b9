#include "runtime/loader/library_checksums.h"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>

#include "library_file.h"
#include "library_image.h"
#include "runtime/core/checksums.h"
#include "runtime/core/cpu.h"
#include "runtime/core/crc32c.h"
#include "runtime/core/throw_error.h"
#include "runtime/loader/shared_pools.h"

namespace tensmith::runtime {
namespace {

constexpr const char* kWeightsSection = ".lrodata";

// `strip` and `patchelf` reorder sections and symbols, and move the loader's tables. So this is a
// sum over their contents, and leaves out their addresses and .dynamic, which `patchelf` edits.
uint64_t compute_file_checksum(ffi::LibraryImage& image) {
  uint64_t sum = 0;
  for (const Elf64_Shdr& section : image.get_sections()) {
    const bool is_covered = section.sh_type == SHT_PROGBITS || section.sh_type == SHT_RELA ||
                            section.sh_type == SHT_INIT_ARRAY || section.sh_type == SHT_FINI_ARRAY;
    if (!is_covered || (section.sh_flags & SHF_ALLOC) == 0) continue;
    const std::string name = image.read_section_name(section);
    if (name == kWeightsSection || name == TENSMITH_CHECKSUMS_SECTION ||
        name == TENSMITH_CPU_FEATURES_SECTION)
      continue;
    const std::span<const char> bytes = image.get_loaded_bytes(section.sh_addr, section.sh_size);
    sum += compute_crc32c(bytes.data(), bytes.size());
  }
  for (const auto& [name, symbol] : image.read_dynamic_symbols()) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_SECTION) continue;
    const std::string text =
        name + ' ' + std::to_string(symbol.st_info) + ' ' + std::to_string(symbol.st_value);
    sum += compute_crc32c(text.data(), text.size());
  }
  return sum;
}

uint32_t compute_range_crc(const ffi::LibraryImage& image, uint64_t address, uint64_t byte_count) {
  static const int thread_count = count_available_cores();
  const std::span<const char> bytes = image.get_loaded_bytes(address, byte_count);
  return compute_crc32c_in_parallel(bytes.data(), std::ssize(bytes),
                                    *get_shared_pool(thread_count));
}

void require_match(const char* part, bool matches) {
  if (matches) return;
  Error error;
  describe_checksum_mismatch(part, error);
  throw_error(error);
}

bool verify_checksums(ffi::LibraryImage& image, bool includes_weights) {
  // Otherwise a corrupt section name table would be mistaken for a library without checksums.
  const Elf64_Shdr* code = image.find_section(".text");
  if (code == nullptr) ffi::throw_corrupt_library();
  const Elf64_Shdr* section = image.find_section(TENSMITH_CHECKSUMS_SECTION);
  if (section == nullptr) return false;
  TensmithChecksums checksums{};
  std::memcpy(&checksums, image.get_loaded_bytes(section->sh_addr, sizeof checksums).data(),
              sizeof checksums);
  require_match("its table of checksums", compute_table_crc(checksums) == checksums.own_crc);
  require_match("its code and descriptor", compute_file_checksum(image) == checksums.file_sum);
  if (includes_weights) {
    const auto& [offset, byte_count, crc] = checksums.weights;
    require_match("its weights",
                  compute_range_crc(image, section->sh_addr + offset, byte_count) == crc);
  }
  return true;
}

}  // namespace

void write_checksums(const std::string& path) {
  const ffi::MappedFile file(path, O_RDWR);
  ffi::LibraryImage image(file.get_bytes());
  const Elf64_Shdr* table = image.find_section(TENSMITH_CHECKSUMS_SECTION);
  if (table == nullptr) {
    throw ffi::Error(
        "OSError", "cannot link the model: the linker wrote no section " TENSMITH_CHECKSUMS_SECTION,
        {});
  }
  auto describe_range = [&](const char* name) {
    const Elf64_Shdr* section = image.find_section(name);
    if (section == nullptr) return TensmithRangeChecksum{};
    return TensmithRangeChecksum{static_cast<int64_t>(section->sh_addr - table->sh_addr),
                                 static_cast<int64_t>(section->sh_size),
                                 compute_range_crc(image, section->sh_addr, section->sh_size)};
  };
  TensmithChecksums checksums{.code = describe_range(".text"),
                              .constants = describe_range(".rodata"),
                              .weights = describe_range(kWeightsSection),
                              .file_sum = compute_file_checksum(image)};
  checksums.own_crc = compute_table_crc(checksums);
  if (pwrite(file.get_descriptor(), &checksums, sizeof checksums,
             static_cast<off_t>(table->sh_offset)) != sizeof checksums)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

void verify_library_file(const std::string& path) {
  const ffi::MappedFile file(path, O_RDONLY);
  ffi::LibraryImage image(file.get_bytes());
  verify_checksums(image, false);
}

bool verify_library_image(ffi::LibraryImage& image) { return verify_checksums(image, true); }

}  // namespace tensmith::runtime
