#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>

#include "program/operator_table.h"
#include "program/program.h"

namespace lockstep {

inline constexpr std::string_view kOnnxMetadataKey = "lockstep";

// These throw with the cause alone. External data is read beside the file `source`.
void parse_message(std::string_view bytes, google::protobuf::MessageLite& message,
                   std::string_view what);
Tensor from_proto(const onnx::TensorProto& proto, const std::string& source);
Tensor from_proto(const onnx::SparseTensorProto& proto, const std::string& source);
TensorType from_proto(const onnx::TypeProto& proto);

void to_proto(const Tensor& tensor, onnx::TensorProto& proto);
void to_proto(const TensorType& type, onnx::TypeProto& proto);

onnx::AttributeProto::AttributeType attribute_type(AttributeKind kind);

// The model's program, with functions inlined, not yet validated.
Program read_onnx_program(const onnx::ModelProto& model, const std::string& source);

}  // namespace lockstep
