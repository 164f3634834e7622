find_package(CLI11 REQUIRED)
lockstep_library(cli PUBLIC lockstep_runner PRIVATE lockstep_reference CLI11::CLI11)
# CLI11 is large and runs once, so optimizing it would only slow the build.
set_property(SOURCE options.cpp PROPERTY COMPILE_OPTIONS -O0)

add_executable(lockstep main.cpp)
lockstep_target_defaults(lockstep)
target_link_libraries(lockstep PRIVATE lockstep_cli)

# The program finds its suite at the same place in a build tree as when installed.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/lockstep)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cases ${PROJECT_BINARY_DIR}/share/lockstep/cases SYMBOLIC)

if(LOCKSTEP_BUILD_TESTS)
  foreach(group MainJob BadInput OneCase Matrix Gates Certificates Suite FullSuite)
    add_test(NAME cli.${group} COMMAND ${LOCKSTEP_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/cli_test.py
                                       ${group})
    set_tests_properties(cli.${group} PROPERTIES ENVIRONMENT LOCKSTEP=$<TARGET_FILE:lockstep>
                                                 TIMEOUT 1500)
  endforeach()
  set_tests_properties(cli.FullSuite PROPERTIES LABELS long)
endif()
