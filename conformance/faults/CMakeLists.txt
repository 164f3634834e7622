add_subdirectory(layer)

lockstep_library(faults PRIVATE lockstep_cuda_headers fmt::fmt ${CMAKE_DL_LIBS}
                 TEST lockstep_cuda_headers lockstep_fault_layer)
add_dependencies(lockstep_faults lockstep_fault_layer lockstep_virtual_driver)
