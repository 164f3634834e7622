find_library(LOCKSTEP_XXHASH xxhash REQUIRED)

lockstep_library(
  plan
  FOLDERS lower passes stages
  PUBLIC lockstep_executors
  PRIVATE ${LOCKSTEP_XXHASH}
  TEST lockstep_cpu)
