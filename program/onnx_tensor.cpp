#include <fmt/core.h>
#include <google/protobuf/io/coded_stream.h>

#include <charconv>
#include <climits>
#include <cstring>

#include "program/errors.h"
#include "program/files.h"
#include "program/onnx_proto.h"
#include "program/size_limits.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

void require_count(const Tensor& tensor, std::uint64_t needed, std::uint64_t found,
                   std::string_view unit) {
  if (needed == found) return;
  throw InputError(fmt::format("{} needs {} {}, not {}", tensor.type_name(), needed, unit, found));
}

// ONNX stores narrow types, and the bits of 16-bit floats, in the low bytes of wider values.
template <typename Values>
void copy_low_bytes(const Values& values, Tensor& tensor) {
  require_count(tensor, tensor.size(), values.size(), "values");
  const std::size_t width = size_of(tensor.dtype());
  for (int i = 0; i < values.size(); ++i)
    std::memcpy(tensor.bytes() + i * width, &values[i], width);
}

void copy_typed_data(const onnx::TensorProto& proto, Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::F32:
      return copy_low_bytes(proto.float_data(), tensor);
    case DType::F64:
      return copy_low_bytes(proto.double_data(), tensor);
    case DType::I64:
      return copy_low_bytes(proto.int64_data(), tensor);
    case DType::U32:
    case DType::U64:
      return copy_low_bytes(proto.uint64_data(), tensor);
    default:
      return copy_low_bytes(proto.int32_data(), tensor);
  }
}

std::uint64_t parse_count(const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error == std::errc() && end == text.data() + text.size()) return count;
  throw InputError(fmt::format("the external data's {} is '{}', not a number", entry.key(), text));
}

void read_external_data(const onnx::TensorProto& proto, const std::string& source, Tensor& tensor) {
  std::string location;
  std::uint64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_count(entry);
    if (entry.key() == "length")
      require_count(tensor, tensor.byte_size(), parse_count(entry), "bytes");
  }
  if (location.empty()) throw InputError("the external data has no location");
  read_file_part(file_beside(source, location), offset, {tensor.bytes(), tensor.byte_size()});
}

// Sparse indices are offsets, [count], or coordinates, [count, rank].
std::int64_t sparse_offset(const Tensor& indices, std::int64_t entry, const Tensor& dense) {
  const Shape sizes = indices.rank() == 1 ? Shape{dense.size()} : dense.shape();
  std::int64_t offset = 0;
  for (std::int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    const std::int64_t index = indices.as_int64(entry * std::ssize(sizes) + axis);
    if (index < 0 || index >= sizes[axis]) {
      throw InputError(fmt::format("the sparse index {} is outside {}", index, dense.type_name()));
    }
    offset = offset * sizes[axis] + index;
  }
  return offset;
}

}  // namespace

void parse_message(std::string_view bytes, google::protobuf::MessageLite& message,
                   std::string_view what) {
  if (bytes.size() > INT_MAX) throw InputError("an ONNX file is past protobuf's limit of 2 GiB");
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A graph inside a graph costs three messages.
  stream.SetRecursionLimit(3 * kMaxNesting + 16);
  if (!message.ParseFromCodedStream(&stream) || !stream.ConsumedEntireMessage()) {
    throw InputError(
        fmt::format("not an ONNX {}: the data is malformed, cut short or nested too deeply", what));
  }
}

Tensor from_proto(const onnx::TensorProto& proto, const std::string& source) {
  Tensor tensor = Tensor::uninitialized(dtype_from_onnx(proto.data_type()),
                                        Shape(proto.dims().begin(), proto.dims().end()));
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    read_external_data(proto, source, tensor);
  } else if (proto.has_raw_data()) {
    require_count(tensor, tensor.byte_size(), proto.raw_data().size(), "bytes");
    std::memcpy(tensor.bytes(), proto.raw_data().data(), tensor.byte_size());
  } else {
    copy_typed_data(proto, tensor);
  }
  normalize_bools(tensor);
  return tensor;
}

Tensor from_proto(const onnx::SparseTensorProto& proto, const std::string& source) {
  const Tensor values = from_proto(proto.values(), source);
  const Tensor indices = from_proto(proto.indices(), source);
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (indices.shape() != Shape{values.size()} &&
      indices.shape() != Shape{values.size(), std::ssize(shape)}) {
    throw InputError(fmt::format("{} sparse values cannot have indices of {}", values.size(),
                                 indices.type_name()));
  }
  Tensor dense = Tensor::zeros(values.dtype(), shape);
  const std::size_t width = size_of(dense.dtype());
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::memcpy(dense.bytes() + sparse_offset(indices, i, dense) * width,
                values.bytes() + i * width, width);
  }
  return dense;
}

TensorType from_proto(const onnx::TypeProto& proto) {
  if (proto.has_sequence_type()) throw Unsupported("sequences are out of scope");
  if (proto.has_optional_type()) throw Unsupported("optional values are out of scope");
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) throw InputError("the type is missing");
  if (!proto.has_tensor_type())
    throw Unsupported("maps, sparse and opaque values are out of scope");
  TensorType type{dtype_from_onnx(proto.tensor_type().elem_type()), std::nullopt};
  if (!proto.tensor_type().has_shape()) return type;
  type.dimensions.emplace();
  for (const auto& dimension : proto.tensor_type().shape().dim()) {
    const bool fixed = dimension.has_dim_value() && dimension.dim_value() >= 0;
    // Some exporters name every unknown size "?", without meaning that they are equal.
    type.dimensions->push_back({fixed ? std::optional(dimension.dim_value()) : std::nullopt,
                                dimension.dim_param() == "?" ? "" : dimension.dim_param()});
  }
  return type;
}

void to_proto(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(onnx_code(tensor.dtype()));
  for (std::int64_t size : tensor.shape()) proto.add_dims(size);
  proto.set_raw_data(tensor.bytes(), tensor.byte_size());
}

void to_proto(const TensorType& type, onnx::TypeProto& proto) {
  proto.mutable_tensor_type()->set_elem_type(onnx_code(type.dtype));
  if (!type.dimensions) return;
  auto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dimension& dimension : *type.dimensions) {
    auto& added = *shape.add_dim();
    if (dimension.size) {
      added.set_dim_value(*dimension.size);
    } else if (!dimension.symbol.empty()) {
      added.set_dim_param(dimension.symbol);
    }
  }
}

}  // namespace lockstep
