find_package(nlohmann_json REQUIRED)
find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)

lockstep_library(program PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json onnx_proto
                 TEST onnx_proto)

if(LOCKSTEP_BUILD_TESTS)
  target_compile_definitions(program_test PRIVATE LOCKSTEP_ONNX_DATA="${LOCKSTEP_ONNX_DATA}")
  add_test(NAME program.operator_table_is_current
           COMMAND ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/generate_operator_table.py --check)
  add_test(NAME program.json_schema_describes_the_suite
           COMMAND ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/schema_test.py)
endif()

option(LOCKSTEP_BUILD_FUZZERS "Build the libFuzzer programs (needs Clang)" OFF)
if(LOCKSTEP_BUILD_FUZZERS)
  # With small limits, a fuzzer spends its time parsing and not filling memory.
  target_compile_definitions(lockstep_program PRIVATE LOCKSTEP_MAX_TENSOR_BYTES=65536)
  target_compile_options(lockstep_program PRIVATE -fsanitize=fuzzer-no-link)
  foreach(format json onnx npy)
    add_executable(${format}_fuzzer fuzzers/${format}_fuzzer.cpp)
    target_link_libraries(${format}_fuzzer PRIVATE lockstep_program -fsanitize=fuzzer)
  endforeach()
endif()
