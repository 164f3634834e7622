# Tests of the executors that need the oracle or a virtual GPU, and so cannot sit beside the code.
if(NOT LOCKSTEP_BUILD_TESTS)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS lowering/*.cpp)
lockstep_tests(lowering SOURCES ${sources} LIBRARIES lockstep_cpu lockstep_oracle)

file(GLOB sources CONFIGURE_DEPENDS cuda/*.cpp)
lockstep_tests(
  cuda
  SOURCES ${sources}
  LIBRARIES lockstep_cuda lockstep_cpu lockstep_cuda_headers lockstep_faults lockstep_oracle)
target_compile_definitions(
  cuda_test PRIVATE LOCKSTEP_PTXAS="${LOCKSTEP_PTXAS}"
                    LOCKSTEP_TEST_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
add_test(NAME cuda.every_case_assembles
         COMMAND cuda_test --gtest_also_run_disabled_tests --gtest_filter=*DISABLED_EveryCase*)
add_test(NAME cuda.many_random_plans
         COMMAND cuda_test --gtest_filter=*RandomPlans* --gtest_repeat=20 --gtest_shuffle
                 --gtest_random_seed=1)
set_tests_properties(cuda.every_case_assembles cuda.many_random_plans
                     PROPERTIES LABELS long TIMEOUT 3600)
