# Always gives lockstep::lockstep (the program), lockstep::plugin and lockstep_add_tests().
# The C++ libraries (lockstep::program, ::reference, ::oracle, ::cpu, ::cuda) come too where their
# own dependencies are installed. Ask for COMPONENTS libraries to insist on them.

include(${CMAKE_CURRENT_LIST_DIR}/lockstep_tools.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/lockstep_add_tests.cmake)

set(lockstep_missing "")
if(CMAKE_CXX_COMPILER_LOADED)
  foreach(lockstep_dependency Threads fmt nlohmann_json Protobuf ONNX hwy)
    find_package(${lockstep_dependency} QUIET)
    if(NOT ${lockstep_dependency}_FOUND)
      list(APPEND lockstep_missing ${lockstep_dependency})
    endif()
  endforeach()
else()
  set(lockstep_missing "the CXX language")
endif()

if(NOT lockstep_missing)
  include(${CMAKE_CURRENT_LIST_DIR}/lockstep_libraries.cmake)
  set(lockstep_libraries_FOUND TRUE)
elseif(lockstep_FIND_REQUIRED_libraries)
  set(lockstep_FOUND FALSE)
  set(lockstep_NOT_FOUND_MESSAGE "Lockstep's libraries need: ${lockstep_missing}")
endif()
