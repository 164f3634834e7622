find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

lockstep_library(program PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json onnx_proto)

if(LOCKSTEP_BUILD_TESTS)
  add_test(NAME program.operator_table_is_current
           COMMAND ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/generate_operator_table.py --check)
endif()
