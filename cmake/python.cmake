# Tests against outside suites use the environment that ci/setup makes, or any with ci/requirements.txt.

find_program(LOCKSTEP_PYTHON python3 HINTS ${LOCKSTEP_TOOLS_DIR}/venv/bin NO_CACHE REQUIRED)
execute_process(
  COMMAND ${LOCKSTEP_PYTHON} -c
          "from importlib.metadata import distribution; print(distribution('onnx').locate_file('onnx/backend/test/data'))"
  OUTPUT_VARIABLE LOCKSTEP_ONNX_DATA OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT LOCKSTEP_ONNX_DATA)
  message(WARNING "${LOCKSTEP_PYTHON} has no onnx package, so ONNX's tests will fail. Run ci/setup test.")
endif()
