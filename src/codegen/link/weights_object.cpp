#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <span>

#include "codegen/link/object_files.h"
#include "support/cancellation.h"
#include "support/errors.h"

namespace tensmith::codegen {
namespace {

// Throws std::system_error if a write fails.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path)
      : path_(path), stream_(path, std::ios::binary) {}

  void write_at(uint64_t offset, const void* data, size_t bytes) {
    stream_.seekp(static_cast<std::streamoff>(offset));
    stream_.write(static_cast<const char*>(data), static_cast<std::streamsize>(bytes)).flush();
    if (!stream_)
      throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  }

  void write_at(uint64_t start, const std::vector<ir::Weight>& weights) {
    constexpr size_t kChunkBytes = size_t{64} << 20U;
    for (const auto& [offset, constant] : weights) {
      for (size_t written = 0; written < constant.bytes; written += kChunkBytes) {
        throw_if_cancelled();
        write_at(start + offset + written, constant.data.get() + written,
                 std::min(kChunkBytes, constant.bytes - written));
      }
    }
  }

 private:
  std::filesystem::path path_;
  std::ofstream stream_;
};

Elf64_Half get_elf_machine(Architecture architecture) {
  switch (architecture) {
    case Architecture::kX86_64: return EM_X86_64;
    case Architecture::kAArch64: return EM_AARCH64;
  }
  __builtin_unreachable();
}

Elf64_Ehdr create_elf_header(Elf64_Half type, const LlvmTarget& target) {
  return {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
          .e_type = type,
          .e_machine = get_elf_machine(target.architecture),
          .e_version = EV_CURRENT,
          .e_ehsize = sizeof(Elf64_Ehdr),
          .e_shentsize = sizeof(Elf64_Shdr)};
}

}  // namespace

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile(path).write_at(0, bytes.data(), bytes.size());
}

void write_empty_library(const std::filesystem::path& path, const LlvmTarget& target) {
  const Elf64_Ehdr header = create_elf_header(ET_DYN, target);
  OutputFile(path).write_at(0, &header, sizeof header);
}

void write_weights_object(const std::filesystem::path& path, const ir::Program& program,
                          const LlvmTarget& target, WeightBytes presence) {
  constexpr uint64_t kPage = 4096;
  // Only 64-bit data relocations refer to the weights, so they may exceed the small code model.
  constexpr uint64_t kX86LargeSection = 0x10000000;
  const std::string names =
      fmt::format("{0}{1}{0}.bss{0}.symtab{0}.strtab{0}.note.GNU-stack{0}{2}{0}", '\0',
                  kWeightsSection, kWeightsSymbol);
  auto get_name_offset = [&](const char* text) {
    return static_cast<Elf64_Word>(names.find(text));
  };
  const uint64_t bytes = program.get_weight_bytes();
  const bool has_bytes = presence == WeightBytes::kPresent;

  enum : Elf64_Half { kNull, kWeights, kAnchor, kSymbols, kNames, kStackNote, kSectionCount };
  struct Head {
    Elf64_Ehdr header;
    Elf64_Shdr sections[kSectionCount];
    Elf64_Sym symbols[2];
  } head{};
  head.header = create_elf_header(ET_REL, target);
  head.header.e_shoff = offsetof(Head, sections);
  head.header.e_shnum = kSectionCount;
  head.header.e_shstrndx = kNames;
  head.sections[kWeights] = {
      .sh_name = get_name_offset(kWeightsSection),
      .sh_type = static_cast<Elf64_Word>(has_bytes ? SHT_PROGBITS : SHT_NOBITS),
      .sh_flags = SHF_ALLOC | (target.architecture == Architecture::kX86_64 ? kX86LargeSection : 0),
      .sh_offset = has_bytes && bytes > 0 ? kPage : 0,
      .sh_size = bytes,
      .sh_addralign = 64};
  // The linker script inserts the weights after .bss, so that section must exist.
  head.sections[kAnchor] = {.sh_name = get_name_offset(".bss"),
                            .sh_type = SHT_NOBITS,
                            .sh_flags = SHF_ALLOC | SHF_WRITE,
                            .sh_size = 1};
  head.sections[kSymbols] = {.sh_name = get_name_offset(".symtab"),
                             .sh_type = SHT_SYMTAB,
                             .sh_offset = offsetof(Head, symbols),
                             .sh_size = sizeof(head.symbols),
                             .sh_link = kNames,
                             .sh_info = 1,
                             .sh_entsize = sizeof(Elf64_Sym)};
  head.sections[kNames] = {.sh_name = get_name_offset(".strtab"),
                           .sh_type = SHT_STRTAB,
                           .sh_offset = sizeof(Head),
                           .sh_size = names.size()};
  head.sections[kStackNote] = {.sh_name = get_name_offset(".note.GNU-stack"),
                               .sh_type = SHT_PROGBITS};
  head.symbols[1] = {.st_name = get_name_offset(kWeightsSymbol),
                     .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                     .st_other = STV_HIDDEN,
                     .st_shndx = kWeights,
                     .st_size = bytes};

  OutputFile file(path);
  file.write_at(0, &head, sizeof(head));
  file.write_at(sizeof(head), names.data(), names.size());
  if (has_bytes) file.write_at(kPage, program.weights);
}

void insert_weights(const std::filesystem::path& library, const ir::Program& program) {
  std::string image(std::filesystem::file_size(library), '\0');
  internal_assert(
      std::ifstream(library, std::ios::binary).read(image.data(), std::ssize(image)).good(),
      "the linked library {} is readable", library.string());
  auto& header = *reinterpret_cast<Elf64_Ehdr*>(image.data());
  const std::span segments(reinterpret_cast<Elf64_Phdr*>(&image[header.e_phoff]), header.e_phnum);
  const std::span sections(reinterpret_cast<Elf64_Shdr*>(&image[header.e_shoff]), header.e_shnum);
  Elf64_Phdr& segment = *std::ranges::max_element(segments, {}, &Elf64_Phdr::p_vaddr);
  const uint64_t bytes = program.get_weight_bytes();
  internal_assert(segment.p_flags == PF_R && segment.p_filesz == 0 && segment.p_memsz == bytes,
                  "the last segment holds only the {} weight bytes, got p_memsz {}", bytes,
                  segment.p_memsz);

  // The weights are inserted after all other loaded segments. A file offset congruent to the
  // address lets the kernel map huge pages.
  uint64_t split_offset = 0;
  for (const Elf64_Phdr& other : segments) {
    if (other.p_filesz > 0) split_offset = std::max(split_offset, other.p_offset + other.p_filesz);
  }
  constexpr uint64_t kHugePage = uint64_t{2} << 20U;
  segment.p_offset = split_offset + (segment.p_vaddr - split_offset) %
                                        (bytes < kHugePage ? segment.p_align : kHugePage);
  segment.p_filesz = bytes;
  const uint64_t shift = (segment.p_offset + bytes - split_offset + 63) / 64 * 64;
  for (Elf64_Shdr& section : sections.subspan(1)) {
    if ((section.sh_flags & SHF_ALLOC) == 0) section.sh_offset += shift;
    if (section.sh_addr != segment.p_vaddr || section.sh_size != bytes) continue;
    section.sh_type = SHT_PROGBITS;
    section.sh_offset = segment.p_offset;
  }
  header.e_shoff += shift;

  // Truncating a file instead would make ext4 write the new one to disk on closing it.
  std::filesystem::remove(library);
  OutputFile file(library);
  file.write_at(0, image.data(), split_offset);
  file.write_at(segment.p_offset, program.weights);
  file.write_at(split_offset + shift, image.data() + split_offset, image.size() - split_offset);
}

}  // namespace tensmith::codegen
