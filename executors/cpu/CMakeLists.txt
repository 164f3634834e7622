find_package(hwy REQUIRED)

lockstep_library(cpu PUBLIC lockstep_plan PRIVATE hwy::hwy hwy::hwy_contrib TEST hwy::hwy)
# Plain loops over 16 lanes are left to the compiler, once for each instruction set.
target_compile_options(lockstep_cpu PRIVATE -ftree-vectorize -fopenmp-simd -fno-math-errno
                                            -fno-trapping-math)

if(LOCKSTEP_BUILD_TESTS)
  # The example is taken from the page itself, so that the two cannot drift apart.
  set(page ${PROJECT_SOURCE_DIR}/docs/library.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} text)
  string(REGEX MATCH "```cpp\n([^`]*)```" example "${text}")
  file(GENERATE OUTPUT library_example.cpp CONTENT "${CMAKE_MATCH_1}")
  add_executable(library_example ${CMAKE_CURRENT_BINARY_DIR}/library_example.cpp)
  target_link_libraries(library_example PRIVATE lockstep_cpu)
  add_test(NAME docs.library_example COMMAND library_example)
  set_tests_properties(docs.library_example PROPERTIES PASS_REGULAR_EXPRESSION "\\[2, 4, 6\\]")
endif()
