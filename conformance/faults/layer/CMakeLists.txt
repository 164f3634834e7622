include(${PROJECT_SOURCE_DIR}/conformance/virtual_gpu/abi/stand_in_driver.cmake)

lockstep_library(fault_injection PUBLIC lockstep_driver_abi PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
target_sources(lockstep_fault_injection PRIVATE ../catalog.cpp ../setup.cpp)
lockstep_stand_in_driver(lockstep_fault_layer lockstep_fault_injection)
