if(LOCKSTEP_BUILD_BENCHMARKS)
  find_package(CLI11 REQUIRED)
  add_executable(lockstep_benchmark main.cpp device_run.cpp)
  lockstep_target_defaults(lockstep_benchmark)
  target_link_libraries(lockstep_benchmark PRIVATE lockstep_runner lockstep_cpu lockstep_cuda_headers
                                                   CLI11::CLI11 benchmark::benchmark)
  target_link_options(lockstep_benchmark PRIVATE LINKER:--wrap=dlsym)
endif()

if(NOT LOCKSTEP_BUILD_TESTS)
  return()
endif()

set(hardware_test ${LOCKSTEP_PYTHON} -B ${PROJECT_SOURCE_DIR}/ci/gpu/hardware_test.py
                  ${PROJECT_BINARY_DIR})
add_test(NAME hardware.steps_and_figures COMMAND ${hardware_test} Jobs Figures)
if(LOCKSTEP_BUILD_BENCHMARKS)
  add_test(NAME hardware.rehearsal COMMAND ${hardware_test} Rehearsal)
  set_tests_properties(hardware.rehearsal PROPERTIES LABELS download TIMEOUT 3600)
endif()

set(check lockstep check --matrix defaults --flag require_full_compilation=true --timeout 900)

# Each test is one cell, so that an inconclusive verdict means nothing was checked, which fails.
function(lockstep_model_test model label)
  cmake_parse_arguments(arg "CUDA" "" "" ${ARGN})
  set(models ${PROJECT_BINARY_DIR}/models)
  add_test(NAME models.${model}.write
           COMMAND ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/models.py ${models} ${model})
  set_tests_properties(models.${model}.write PROPERTIES LABELS "${label}" FIXTURES_SETUP ${model})
  add_test(NAME models.${model}.cpu COMMAND ${check} ${models}/${model} --backend cpu)
  set(tests models.${model}.cpu)
  if(arg_CUDA)
    add_test(NAME models.${model}.cuda
             COMMAND ${check} ${models}/${model} --backend cuda --device virtual:sm_90)
    list(APPEND tests models.${model}.cuda)
  endif()
  set_tests_properties(${tests} PROPERTIES LABELS "${label}" FIXTURES_REQUIRED ${model})
endfunction()

lockstep_model_test(minilm download CUDA)
lockstep_model_test(squeezenet "" CUDA)
foreach(model densenet121 inception_v1 inception_v2 resnet50 shufflenet)
  lockstep_model_test(${model} long)
endforeach()

add_test(NAME benchmarks.workloads
         COMMAND ${check} ${CMAKE_CURRENT_SOURCE_DIR}/loops ${CMAKE_CURRENT_SOURCE_DIR}/kernels
                 --backend cpu)
set_tests_properties(benchmarks.workloads PROPERTIES LABELS long)
