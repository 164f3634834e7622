cmake_minimum_required(VERSION 3.22)
project(
  lockstep
  VERSION 0.2.0
  DESCRIPTION "A conformance harness for tensor backends"
  LANGUAGES C CXX)

option(LOCKSTEP_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_BUILD_BENCHMARKS "Build the benchmarks" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lockstep)

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
include(cmake/cuda_headers.cmake)
include(cmake/targets.cmake)
if(LOCKSTEP_BUILD_TESTS)
  include(cmake/python.cmake)
endif()

add_subdirectory(program)
add_subdirectory(reference)
add_subdirectory(executors)
add_subdirectory(reports)
add_subdirectory(conformance)
include(cmake/install.cmake)
add_subdirectory(benchmarks)
