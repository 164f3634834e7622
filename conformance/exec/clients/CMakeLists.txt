# Programs that know nothing of Lockstep, for `lockstep exec` to run.

# A libcuda.so.1 to link with, which tests also put in the place of a real driver.
add_library(system_driver_double SHARED $<TARGET_OBJECTS:lockstep_driver_exports>)
target_link_libraries(system_driver_double PRIVATE lockstep_virtual_gpu)
target_link_options(system_driver_double PRIVATE LINKER:-Bsymbolic LINKER:--exclude-libs,ALL)
set_target_properties(system_driver_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(graph_client graph_client.cpp)
lockstep_target_defaults(graph_client)
target_compile_definitions(graph_client PRIVATE KERNELS="${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu")
target_link_libraries(graph_client PRIVATE system_driver_double lockstep_cuda_headers
                                           lockstep_linked_nvrtc)

find_program(LOCKSTEP_NVCC nvcc HINTS ${LOCKSTEP_CUDA_INCLUDE_DIR}/../bin)
add_dependencies(exec_test graph_client lockstep)
target_compile_definitions(
  exec_test PRIVATE LOCKSTEP_PROGRAM="$<TARGET_FILE:lockstep>"
                    GRAPH_CLIENT="$<TARGET_FILE:graph_client>"
                    SYSTEM_DRIVER_DOUBLE="${CMAKE_CURRENT_BINARY_DIR}"
                    NVCC="$<$<BOOL:${LOCKSTEP_NVCC}>:${LOCKSTEP_NVCC}>")

set(packages ${CMAKE_CURRENT_BINARY_DIR}/packages)
add_test(NAME exec.install_python_clients
         COMMAND ${LOCKSTEP_PYTHON} -m pip install --quiet --target ${packages}
                 --requirement ${CMAKE_CURRENT_SOURCE_DIR}/requirements.txt)
set_tests_properties(exec.install_python_clients PROPERTIES LABELS download
                     FIXTURES_SETUP python_clients)

function(add_python_client_test name script expected)
  add_test(NAME exec.${name} COMMAND lockstep exec ${ARGN} -- ${LOCKSTEP_PYTHON}
                                     ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(
    exec.${name} PROPERTIES LABELS download FIXTURES_REQUIRED python_clients
    ENVIRONMENT PYTHONPATH=${packages} PASS_REGULAR_EXPRESSION "${expected}"
    FAIL_REGULAR_EXPRESSION "lockstep: found")
endfunction()

add_python_client_test(cuda_bindings bindings_client.py "right after 5 trips"
                       --device virtual:sm_90)
add_python_client_test(quadrants_host_loop quadrants_client.py "right after 5 trips"
                       --device virtual:sm_80)
add_python_client_test(
  quadrants_missing_kernel quadrants_client.py
  "RuntimeError[^\n]*Failed to load graph_do_while condition kernel.*conditional-kernel-missing fired"
  --device virtual:sm_90 --fault conditional-kernel-missing)
