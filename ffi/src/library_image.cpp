#include "library_image.h"

#include <tensmith/ffi/error.h>

#include <utility>

namespace tensmith::ffi {

void throw_corrupt_library() { throw Error("OSError", "it is corrupt or truncated", {}); }

LibraryImage::LibraryImage(std::span<const uint8_t> file) : file_(file) {
  if (file.size() < SELFMAG || std::memcmp(file.data(), ELFMAG, SELFMAG) != 0)
    throw Error("OSError", "it is not a shared library", {});
  header_ = read_at_offset<Elf64_Ehdr>(0, 1).front();
  if (header_.e_ident[EI_CLASS] != ELFCLASS64)
    throw Error("OSError", "it is not a 64-bit shared library", {});
  segments_ = read_at_offset<Elf64_Phdr>(header_.e_phoff, header_.e_phnum);
  sections_ = read_at_offset<Elf64_Shdr>(header_.e_shoff, header_.e_shnum);
}

std::string LibraryImage::read_section_name(const Elf64_Shdr& section) {
  if (header_.e_shstrndx >= sections_.size()) throw_corrupt_library();
  return read_string_at_offset(sections_[header_.e_shstrndx].sh_offset + section.sh_name);
}

const Elf64_Shdr* LibraryImage::find_section(const char* name) {
  for (const Elf64_Shdr& section : sections_) {
    if (read_section_name(section) == name) return &section;
  }
  return nullptr;
}

std::vector<std::pair<std::string, Elf64_Sym>> LibraryImage::read_dynamic_symbols() {
  std::vector<std::pair<std::string, Elf64_Sym>> symbols;
  for (const Elf64_Shdr& section : sections_) {
    if (section.sh_type != SHT_DYNSYM || section.sh_link >= sections_.size()) continue;
    const uint64_t names = sections_[section.sh_link].sh_offset;
    for (const Elf64_Sym& symbol : read_entries<Elf64_Sym>(section))
      symbols.emplace_back(read_string_at_offset(names + symbol.st_name), symbol);
  }
  return symbols;
}

std::vector<std::string> LibraryImage::read_needed_versions() {
  std::vector<std::string> versions;
  for (const Elf64_Shdr& section : sections_) {
    if (section.sh_type != SHT_GNU_verneed || section.sh_link >= sections_.size()) continue;
    const uint64_t names = sections_[section.sh_link].sh_offset;
    uint64_t library_offset = section.sh_offset;
    for (uint32_t i = 0; i < section.sh_info; ++i) {
      const auto library = read_at_offset<Elf64_Verneed>(library_offset, 1).front();
      uint64_t version_offset = library_offset + library.vn_aux;
      for (int j = 0; j < library.vn_cnt; ++j) {
        const auto version = read_at_offset<Elf64_Vernaux>(version_offset, 1).front();
        versions.push_back(read_string_at_offset(names + version.vna_name));
        version_offset += version.vna_next;
      }
      library_offset += library.vn_next;
    }
  }
  return versions;
}

std::span<const char> LibraryImage::get_loaded_bytes(uint64_t address, uint64_t byte_count) const {
  if (byte_count == 0) return {};
  return {reinterpret_cast<const char*>(&file_[get_offset(address, byte_count)]), byte_count};
}

uint64_t LibraryImage::get_offset(uint64_t address, uint64_t byte_count) const {
  for (const Elf64_Phdr& segment : segments_) {
    const uint64_t displacement = address - segment.p_vaddr;
    if (segment.p_type != PT_LOAD || displacement >= segment.p_filesz) continue;
    const uint64_t offset = segment.p_offset + displacement;
    if (offset < file_.size() &&
        byte_count <= std::min(segment.p_filesz - displacement, file_.size() - offset))
      return offset;
  }
  throw_corrupt_library();
}

std::string LibraryImage::read_string_at_offset(uint64_t offset) {
  if (offset >= file_.size()) throw_corrupt_library();
  const auto rest = file_.subspan(offset);
  const auto end = std::ranges::find(rest, 0);
  count_read_bytes(end - rest.begin() + sizeof(std::string));
  return {rest.begin(), end};
}

void LibraryImage::relocate(uint64_t address, std::span<char> bytes) {
  if (!std::exchange(has_read_relocations_, true)) {
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA) continue;
      for (const Elf64_Rela& relocation : read_entries<Elf64_Rela>(section)) {
        if (ELF64_R_SYM(relocation.r_info) == 0)
          pointers_[relocation.r_offset] = relocation.r_addend;
      }
    }
  }
  const uint64_t last = address + bytes.size() - sizeof(uint64_t);
  for (auto it = pointers_.lower_bound(address); it != pointers_.end() && it->first <= last; ++it)
    std::memcpy(&bytes[it->first - address], &it->second, sizeof(uint64_t));
}

// Pointers may share their targets, so a small corrupt file could describe unbounded data.
void LibraryImage::count_read_bytes(uint64_t byte_count) {
  constexpr uint64_t kMaxReadBytes = uint64_t{1} << 28U;
  read_byte_count_ += byte_count;
  if (read_byte_count_ > kMaxReadBytes) throw_corrupt_library();
}

}  // namespace tensmith::ffi
