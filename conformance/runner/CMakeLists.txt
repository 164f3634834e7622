find_package(cereal REQUIRED)
lockstep_library(
  runner
  PUBLIC lockstep_matrix lockstep_oracle lockstep_faults
  PRIVATE lockstep_reference lockstep_cpu lockstep_cuda lockstep_external cereal::cereal
  TEST lockstep_cpu lockstep_cuda)
set_property(SOURCE check.cpp PROPERTY COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
