find_library(LOCKSTEP_XXHASH xxhash REQUIRED)

lockstep_library(
  cuda
  FOLDERS codegen
  PUBLIC lockstep_plan
  PRIVATE lockstep_cpu lockstep_cuda_headers ${LOCKSTEP_XXHASH} ${CMAKE_DL_LIBS})
set_source_files_properties(nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
                                                 LOCKSTEP_NVRTC_HINT="${LOCKSTEP_NVRTC}")
