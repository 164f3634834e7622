lockstep_library(exec PUBLIC lockstep_faults PRIVATE lockstep_runner fmt::fmt
                 TEST lockstep_runner)
if(LOCKSTEP_BUILD_TESTS)
  add_subdirectory(clients)
endif()
