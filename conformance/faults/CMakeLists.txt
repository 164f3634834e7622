add_subdirectory(layer)

lockstep_library(faults PRIVATE lockstep_cuda_headers fmt::fmt ${CMAKE_DL_LIBS}
                 TEST lockstep_cuda_headers lockstep_fault_layer)
add_dependencies(lockstep_faults lockstep_fault_layer lockstep_virtual_driver)

if(LOCKSTEP_BUILD_TESTS)
  set(script ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/defects_test.py
             $<TARGET_FILE:lockstep>)
  add_test(NAME defects.each_has_a_witness COMMAND ${script})
  add_test(NAME defects.table COMMAND ${script} --table ${LOCKSTEP_ONNX_DATA}/node)
  set_tests_properties(defects.table PROPERTIES LABELS long)
endif()
