# Lockstep against ONNX's own tests and against ONNX Runtime. Both come from Python packages.
if(NOT LOCKSTEP_BUILD_TESTS)
  return()
endif()

function(lockstep_onnx_test script group)
  add_test(NAME onnx.${group} COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}
                                      ${group})
  set_tests_properties(onnx.${group} PROPERTIES TIMEOUT 1500 ENVIRONMENT
                       "LOCKSTEP=$<TARGET_FILE:lockstep>;LOCKSTEP_ONNX_DATA=${LOCKSTEP_ONNX_DATA}")
endfunction()

foreach(group NodeTestsOnReference NodeTestsOnCpu NodeTestsOnCuda VerdictsOnRuntime ModelTests)
  lockstep_onnx_test(node_test.py ${group})
endforeach()
lockstep_onnx_test(runtime_test.py AgreesWithRuntime)
