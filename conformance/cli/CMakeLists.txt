find_package(CLI11 REQUIRED)
lockstep_library(cli PUBLIC lockstep_runner PRIVATE lockstep_fuzz lockstep_exec lockstep_reference CLI11::CLI11)
# CLI11 is large and runs once, so optimizing it would only slow the build.
set_property(SOURCE options.cpp PROPERTY COMPILE_OPTIONS -O0)

add_executable(lockstep main.cpp)
lockstep_target_defaults(lockstep)
target_link_libraries(lockstep PRIVATE lockstep_cli)

# The program finds its suite at the same place in a build tree as when installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/lockstep)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cases ${PROJECT_BINARY_DIR}/share/lockstep/cases SYMBOLIC)

# lockstep_program_test(NAME SCRIPT [ARGUMENT...]) runs a Python test of the built program.
function(lockstep_program_test name script)
  add_test(NAME cli.${name} COMMAND ${LOCKSTEP_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}
                                    ${ARGN})
  set_tests_properties(cli.${name} PROPERTIES ENVIRONMENT LOCKSTEP=$<TARGET_FILE:lockstep>
                                              TIMEOUT 1500 SKIP_RETURN_CODE 77)
endfunction()

if(LOCKSTEP_BUILD_TESTS)
  foreach(group MainJob BadInput OneCase Matrix Gates Certificates Suite FullSuite)
    lockstep_program_test(${group} cli_test.py ${group})
  endforeach()
  lockstep_program_test(Page page_test.py)
  lockstep_program_test(Fuzzing fuzzing_test.py)
  foreach(group Guides Installed Packages Fetched Workflow Slurm)
    lockstep_program_test(${group} package_test.py ${group})
  endforeach()
  # What links the installed libraries needs the sanitizers that they were built with.
  set_property(TEST cli.Installed APPEND PROPERTY ENVIRONMENT "CXXFLAGS=${CMAKE_CXX_FLAGS}")
  set_tests_properties(cli.FullSuite cli.Packages cli.Fetched PROPERTIES LABELS long)
  set_tests_properties(cli.Page cli.Workflow cli.Slurm PROPERTIES LABELS download)
endif()
