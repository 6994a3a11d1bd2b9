// Reads a library from the bytes of its file, for any CPU and without loading it. Each function
// checks its bounds, and throws OSError.
#pragma once

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace tensmith::ffi {

[[noreturn]] void throw_corrupt_library();

// The library as the loader would lay it out at address 0. A pointer that is read from it is such
// an address, and only this class may dereference it.
class LibraryImage {
 public:
  explicit LibraryImage(std::span<const uint8_t> file);

  const Elf64_Ehdr& get_header() const { return header_; }
  const std::vector<Elf64_Phdr>& get_segments() const { return segments_; }
  const std::vector<Elf64_Shdr>& get_sections() const { return sections_; }
  std::string read_section_name(const Elf64_Shdr& section);
  // Null if there is none.
  const Elf64_Shdr* find_section(const char* name);
  std::vector<std::pair<std::string, Elf64_Sym>> read_dynamic_symbols();
  // Such as "GLIBC_2.34". Only a link by a cross compiler leaves any.
  std::vector<std::string> read_needed_versions();

  // Before relocation. The range must be in one segment.
  std::span<const char> get_loaded_bytes(uint64_t address, uint64_t byte_count) const;

  // After relocation.
  template <class T>
  std::vector<T> read_array(const T* items, int64_t count) {
    if (count == 0) return {};
    const auto address = reinterpret_cast<uint64_t>(items);
    std::vector<T> copies = read_at_offset<T>(get_offset(address), count);
    relocate(address, {reinterpret_cast<char*>(copies.data()), copies.size() * sizeof(T)});
    return copies;
  }

  std::string read_string(const char* characters) {
    if (characters == nullptr) return {};
    return read_string_at_offset(get_offset(reinterpret_cast<uint64_t>(characters)));
  }

 private:
  template <class T>
  std::vector<T> read_at_offset(uint64_t offset, uint64_t count) {
    if (offset > file_.size() || count > (file_.size() - offset) / sizeof(T))
      throw_corrupt_library();
    count_read_bytes(count * sizeof(T));
    std::vector<T> items(count);
    std::copy_n(file_.data() + offset, count * sizeof(T), reinterpret_cast<uint8_t*>(items.data()));
    return items;
  }

  template <class T>
  std::vector<T> read_entries(const Elf64_Shdr& section) {
    return read_at_offset<T>(section.sh_offset, section.sh_size / sizeof(T));
  }

  uint64_t get_offset(uint64_t address, uint64_t byte_count = 1) const;
  std::string read_string_at_offset(uint64_t offset);
  void relocate(uint64_t address, std::span<char> bytes);
  void count_read_bytes(uint64_t byte_count);

  std::span<const uint8_t> file_;
  uint64_t read_byte_count_ = 0;
  Elf64_Ehdr header_{};
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Shdr> sections_;
  bool has_read_relocations_ = false;
  std::map<uint64_t, uint64_t> pointers_;  // Relocated pointer values, by address.
};

}  // namespace tensmith::ffi
