find_library(LOCKSTEP_XXHASH xxhash REQUIRED)
lockstep_library(matrix PUBLIC lockstep_executors lockstep_reports PRIVATE ${LOCKSTEP_XXHASH})
