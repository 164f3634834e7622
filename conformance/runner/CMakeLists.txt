find_package(cereal REQUIRED)
lockstep_library(
  runner
  FOLDERS absent
  PUBLIC lockstep_matrix lockstep_oracle
  PRIVATE lockstep_external lockstep_reference lockstep_cpu cereal::cereal
  TEST lockstep_cpu)
target_include_directories(lockstep_runner BEFORE PUBLIC absent)
set_property(SOURCE check.cpp PROPERTY COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
