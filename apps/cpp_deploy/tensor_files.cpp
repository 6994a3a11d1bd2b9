#include "tensor_files.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>

namespace {

namespace ffi = tensmith::ffi;
namespace fs = std::filesystem;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxHeaderBytes = 0xffff;

// NumPy encodes a type as a letter and a width in bytes.
struct TypeFamily {
  char letter;
  std::string_view example;
};
constexpr std::array<TypeFamily, 4> kFamilies{
    {{'f', "float32"}, {'i', "int32"}, {'u', "uint32"}, {'b', "bool"}}};

struct Layout {
  DLDataType dtype;
  std::vector<int64_t> shape;
};

[[noreturn]] void throw_file_error(const fs::path& path, const std::string& cause) {
  throw std::runtime_error(path.string() + ": " + cause);
}

// The text between `open` and `close` after a key of the header's dictionary.
std::string find_header_field(const std::string& header, const std::string& key, char open,
                              char close) {
  const size_t begin = header.find(open, header.find(':', header.find("'" + key + "'")));
  if (begin == std::string::npos) return "?";
  return header.substr(begin + 1, header.find(close, begin + 1) - begin - 1);
}

DLDataType parse_type(const fs::path& path, const std::string& text) {
  const bool is_simple = text.size() == 3 && (text[0] == '<' || text[0] == '|') &&
                         std::string_view("1248").find(text[2]) != std::string_view::npos;
  for (const TypeFamily& family : kFamilies) {
    if (!is_simple || text[1] != family.letter) continue;
    return {ffi::dtype_from_name(family.example).code, static_cast<uint8_t>((text[2] - '0') * 8),
            1};
  }
  throw_file_error(path, "its type, " + text + ", is not a little-endian real number or bool");
}

Layout read_npy_header(const fs::path& path, std::istream& file) {
  std::string start(kMagic.size() + 2, '\0');
  if (!file.read(start.data(), std::ssize(start)) || !start.starts_with(kMagic)) {
    throw_file_error(path, "it is not a .npy file");
  }
  const int length_bytes = start[kMagic.size()] == 1 ? 2 : 4;
  int64_t length = 0;
  for (int i = 0; i < length_bytes; ++i) length |= int64_t{file.get() & 0xff} << (8 * i);
  std::string header(std::min(length, kMaxHeaderBytes), '\0');
  if (length > kMaxHeaderBytes || !file.read(header.data(), length)) {
    throw_file_error(path, "its header is corrupt");
  }
  if (find_header_field(header, "fortran_order", ' ', ',') != "False") {
    throw_file_error(path, "it is not row-major; save numpy.ascontiguousarray(x)");
  }

  Layout layout{parse_type(path, find_header_field(header, "descr", '\'', '\'')), {}};
  std::string sizes = find_header_field(header, "shape", '(', ')');
  std::ranges::replace(sizes, ',', ' ');
  std::istringstream tokens(sizes + " ");
  while (!(tokens >> std::ws).eof()) {
    int64_t& size = layout.shape.emplace_back();
    if (!(tokens >> size) || size < 0) throw_file_error(path, "its header is corrupt");
  }
  return layout;
}

Layout infer_raw_layout(const fs::path& path, const tensmith::TensorSpec& input, int64_t bytes) {
  Layout layout{tensmith::storage_dtype(input.dtype), {}};
  int64_t fixed_bytes = layout.dtype.bits / 8;
  for (const tensmith::Dimension& dimension : input.shape) {
    layout.shape.push_back(dimension.size);
    if (dimension.size > 0) fixed_bytes *= dimension.size;
  }
  if (std::ranges::count(layout.shape, -1) > 1) {
    throw_file_error(
        path, "input \"" + input.name + "\" has several dynamic dimensions; use a .npy file");
  }
  std::ranges::replace(layout.shape, int64_t{-1}, bytes / fixed_bytes);
  return layout;
}

std::string format_npy_header(const fs::path& path, const DLTensor& tensor) {
  const auto* family = std::ranges::find(kFamilies, tensor.dtype.code, [](const TypeFamily& f) {
    return ffi::dtype_from_name(f.example).code;
  });
  if (family == kFamilies.end())
    throw_file_error(path, ".npy cannot hold " + ffi::dtype_name(tensor.dtype));
  std::ostringstream dictionary;
  dictionary << "{'descr': '<" << family->letter << tensor.dtype.bits / 8
             << "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : std::span(tensor.shape, tensor.ndim)) dictionary << size << ',';
  dictionary << ")}";

  // The data starts at a multiple of 64 bytes, after the version, the length and a newline.
  std::string text = dictionary.str();
  text.append(63 - (kMagic.size() + 4 + text.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() % 256),
                                       static_cast<char>(text.size() / 256)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace

ffi::Tensor read_tensor(const fs::path& path, const tensmith::TensorSpec& input) {
  std::error_code error;
  auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  if (error) throw_file_error(path, error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw_file_error(path, std::generic_category().message(errno));

  const Layout layout = path.extension() == ".npy" ? read_npy_header(path, file)
                                                   : infer_raw_layout(path, input, bytes);
  bytes -= file.tellg();
  // In floating point, since a corrupt header's element count may overflow.
  double expected_bytes = layout.dtype.bits / 8.0;
  for (const int64_t size : layout.shape) expected_bytes *= static_cast<double>(size);
  if (expected_bytes != static_cast<double>(bytes)) {
    throw_file_error(path, "its " + std::to_string(bytes) +
                               " bytes of data do not match the shape of input \"" + input.name +
                               '"');
  }
  ffi::Tensor tensor = ffi::Tensor::empty(layout.shape, layout.dtype);
  if (!file.read(static_cast<char*>(tensor->data), bytes))
    throw_file_error(path, "it cannot be read");
  return tensor;
}

void write_npy(const fs::path& path, const DLTensor& tensor) {
  const std::string header = format_npy_header(path, tensor);
  const fs::path partial = path.string() + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << header;
  file.write(static_cast<const char*>(ffi::first_element(tensor)),
             ffi::element_count(tensor) * (tensor.dtype.bits / 8));
  file.close();
  if (!file) {
    const std::string cause = std::generic_category().message(errno);
    fs::remove(partial);
    throw_file_error(path, cause);
  }
  fs::rename(partial, path);
}
