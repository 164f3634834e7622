#pragma once

#include <string>
#include <string_view>

#include "program/case.h"
#include "program/files.h"

namespace lockstep {

// A validated case with its runs as they are written, before complete_runs(). `source` names the
// model in messages, and its folder is where external data is read.
Case parse_onnx(std::string_view bytes, const std::string& source);
// A folder with model.onnx and test_data_set_*/.
Case read_onnx_test(const std::string& folder);
bool is_data_set(const FolderEntry& entry);

// A serialized ModelProto. Tags and runs travel in its metadata, where parse_onnx finds them.
std::string encode_onnx(const Case& test_case);

}  // namespace lockstep
