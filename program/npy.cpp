#include "program/npy.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <utility>

#include "program/errors.h"
#include "program/files.h"
#include "program/place.h"
#include "program/size_limits.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kCodes[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                       "u4", "u8", "f2", "V2", "f4", "f8"};

void skip(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

// What follows 'key': in the header, which is a Python dictionary.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t start = header.find(key);
  if (start == std::string_view::npos)
    throw InputError(fmt::format("the .npy header has no '{}'", key));
  header.remove_prefix(start + key.size());
  skip(header, "'\": ");
  return header;
}

DType parse_descriptor(std::string_view descriptor) {
  std::string_view code = descriptor;
  skip(code, "<>|=");
  for (DType type : kAllDTypes) {
    if (kCodes[static_cast<std::size_t>(type)] == code) return type;
  }
  throw InputError(
      fmt::format("the .npy element type '{}' is not one of the thirteen that can be read",
                  descriptor.substr(0, 40)));
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  const bool opened = text.starts_with('(');
  for (skip(text, "( "); !opened || !text.starts_with(')'); skip(text, "L, ")) {
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (!opened || error != std::errc()) throw InputError("the .npy header has a malformed shape");
    text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  }
  return shape;
}

void copy_from_fortran_order(const char* source, Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const Shape strides = row_major_strides(shape);
  const std::size_t width = size_of(tensor.dtype());
  Shape index(shape.size(), 0);
  for (std::int64_t i = 0, offset = 0; i < tensor.size(); ++i) {
    std::memcpy(tensor.bytes() + offset * width, source + i * width, width);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

// Leaves the data in `bytes`.
std::string_view take_header(std::string_view& bytes) {
  constexpr std::size_t kLengthOffset = 8;
  if (!bytes.starts_with(kMagic) || bytes.size() < kLengthOffset + 4)
    throw InputError("not a .npy file");
  const int version = bytes[kMagic.size()];
  if (version < 1 || version > 3) throw InputError(fmt::format("unknown .npy version {}", version));
  const std::size_t length_width = version == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, bytes.data() + kLengthOffset, length_width);
  bytes.remove_prefix(kLengthOffset + length_width);
  if (length > bytes.size()) throw InputError("the .npy header is cut short");
  const std::string_view header = bytes.substr(0, length);
  bytes.remove_prefix(length);
  return header;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  const std::string_view header = take_header(bytes);
  std::string_view descriptor = field(header, "descr");
  descriptor = descriptor.substr(0, descriptor.find_first_of("'\""));
  const DType dtype = parse_descriptor(descriptor);
  Shape shape = parse_shape(field(header, "shape"));
  if (const std::int64_t needed = checked_byte_size(dtype, shape); needed != std::ssize(bytes)) {
    throw InputError(fmt::format("{}{} needs {} bytes of data, but the .npy file has {}",
                                 name_of(dtype), format_shape(shape), needed, bytes.size()));
  }
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  if (field(header, "fortran_order").starts_with("True")) {
    copy_from_fortran_order(bytes.data(), tensor);
  } else {
    std::memcpy(tensor.bytes(), bytes.data(), bytes.size());
  }
  if (descriptor.starts_with('>')) {
    for (std::size_t start = 0; start < bytes.size(); start += size_of(dtype)) {
      std::reverse(tensor.bytes() + start, tensor.bytes() + start + size_of(dtype));
    }
  }
  normalize_bools(tensor);
  return tensor;
}

std::string encode_npy(const Tensor& tensor) {
  std::string sizes;
  for (std::int64_t size : tensor.shape()) sizes += fmt::format("{}, ", size);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   size_of(tensor.dtype()) == 1 ? '|' : '<',
                                   kCodes[static_cast<std::size_t>(tensor.dtype())], sizes);
  // The data starts at a multiple of 64 bytes.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  std::string bytes(kMagic);
  bytes +=
      {'\1', '\0', static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  bytes.append(header).append(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  return bytes;
}

Tensor read_npy(const std::string& path) {
  const std::string bytes = read_file(path);
  return at_place(path, [&] { return parse_npy(bytes); });
}

void write_npy(const std::string& path, const Tensor& tensor) {
  write_file_atomically(path, encode_npy(tensor));
}

std::string npy_file_name(std::string_view name) {
  std::string file;
  for (const unsigned char c : name) {
    file += c == '/' || c == '%' || c < ' ' ? fmt::format("%{:02X}", c)
                                            : std::string(1, static_cast<char>(c));
  }
  return file + ".npy";
}

}  // namespace lockstep
