# lockstep_add_tests(PREFIX [CASES path...] [BACKEND name | PLUGIN target] [OPTIONS word...])
#
# Adds a CTest test PREFIX.NAME, labelled `lockstep`, that checks each file or folder in CASES.
# With no CASES, the test PREFIX.suite checks the installed suite. OPTIONS go to `lockstep check`.
function(lockstep_add_tests prefix)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "BACKEND;PLUGIN" "CASES;OPTIONS")
  if(arg_UNPARSED_ARGUMENTS OR arg_KEYWORDS_MISSING_VALUES OR (arg_BACKEND AND arg_PLUGIN))
    message(FATAL_ERROR "Usage: lockstep_add_tests(PREFIX [CASES path...] "
                        "[BACKEND name | PLUGIN target] [OPTIONS word...])")
  endif()
  set(command $<TARGET_FILE:lockstep::lockstep> check ${arg_OPTIONS})
  if(arg_PLUGIN)
    list(APPEND command --backend plugin:$<TARGET_FILE:${arg_PLUGIN}>)
  elseif(arg_BACKEND)
    list(APPEND command --backend ${arg_BACKEND})
  endif()

  if(NOT arg_CASES)
    add_test(NAME ${prefix}.suite COMMAND ${command})
    set_tests_properties(${prefix}.suite PROPERTIES LABELS lockstep)
  endif()
  foreach(case IN LISTS arg_CASES)
    get_filename_component(path "${case}" ABSOLUTE)
    get_filename_component(name "${path}" NAME_WLE)
    add_test(NAME "${prefix}.${name}" COMMAND ${command} "${path}")
    set_tests_properties("${prefix}.${name}" PROPERTIES LABELS lockstep)
  endforeach()
endfunction()
