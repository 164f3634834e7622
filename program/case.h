#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/program.h"

namespace lockstep {

struct Run {
  // Complete but for `fed_back`: inputs that the file leaves out have been generated.
  Bindings inputs;
  // Input name to an output of the previous run, written {"output": "y"}.
  std::map<std::string, std::string> fed_back;
  Bindings expect;
};

// A program with the runs to make on one executable. There is always a run, and a program with
// inputs but no `runs` gets several.
struct Case {
  std::string name;
  std::string doc;
  std::vector<std::string> tags;
  Program program;
  std::vector<Run> runs;
  // `expect` comes from an ONNX test folder, which stores few digits.
  bool expect_is_rounded = false;
  // What the file says of its outputs' sizes. It is kept for `convert`, and never relied on.
  std::map<std::string, TensorType> output_types;
};

// Where a case is, without the cost of reading its tensors.
struct CaseSource {
  std::string name;    // "arithmetic/add", or "arithmetic/add@f16,3x4" in a family
  std::string path;    // a JSON file, an .onnx file or an ONNX test folder
  std::string member;  // "f16,3x4" in a family
};

// The cases at a file or under a folder, sorted by name. "PATH@MEMBER" picks one of a family.
std::vector<CaseSource> find_cases(const std::string& path);
// Throws InputError or Unsupported.
Case load_case(const CaseSource& source);
// For a path that holds exactly one case.
Case load_case(const std::string& path);

}  // namespace lockstep
