find_library(LOCKSTEP_XXHASH xxhash REQUIRED)

lockstep_library(
  cuda
  FOLDERS codegen
  PUBLIC lockstep_plan
  PRIVATE lockstep_cpu lockstep_cuda_headers ${LOCKSTEP_XXHASH} ${CMAKE_DL_LIBS}
  TEST lockstep_cpu lockstep_cuda_headers lockstep_faults lockstep_oracle)
set_source_files_properties(nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
                                                 LOCKSTEP_NVRTC_HINT="${LOCKSTEP_NVRTC}")

if(LOCKSTEP_BUILD_TESTS)
  target_compile_definitions(cuda_test PRIVATE LOCKSTEP_PTXAS="${LOCKSTEP_PTXAS}"
                                               LOCKSTEP_TEST_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
  add_test(NAME cuda.every_case_assembles
           COMMAND cuda_test --gtest_also_run_disabled_tests --gtest_filter=*DISABLED_EveryCase*)
  add_test(NAME cuda.many_random_plans
           COMMAND cuda_test --gtest_filter=*RandomPlans* --gtest_repeat=20 --gtest_shuffle
                   --gtest_random_seed=1)
  set_tests_properties(cuda.every_case_assembles cuda.many_random_plans
                       PROPERTIES LABELS long TIMEOUT 3600)
endif()
