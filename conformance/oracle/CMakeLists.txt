lockstep_library(oracle PUBLIC lockstep_program PRIVATE lockstep_reference TEST lockstep_reference)

if(LOCKSTEP_BUILD_TESTS)
  set(real_models ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/real_models.py
                  $<TARGET_FILE:lockstep>)
  add_test(NAME oracle.light_networks COMMAND ${real_models})
  add_test(NAME oracle.minilm COMMAND ${real_models} --minilm ${PROJECT_BINARY_DIR}/models/minilm)
  add_test(NAME oracle.benchmark
           COMMAND ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/benchmark/measure.py
                   $<TARGET_FILE:lockstep>)
  set_tests_properties(oracle.minilm PROPERTIES LABELS download FIXTURES_REQUIRED minilm)
  set_tests_properties(oracle.benchmark PROPERTIES LABELS long)
endif()
