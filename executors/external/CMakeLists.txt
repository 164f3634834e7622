find_package(dlpack REQUIRED)

# All that a plug-in needs.
add_library(lockstep_plugin INTERFACE)
add_library(lockstep::plugin ALIAS lockstep_plugin)
set_target_properties(lockstep_plugin PROPERTIES EXPORT_NAME plugin)
target_include_directories(lockstep_plugin INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                                                     $<INSTALL_INTERFACE:include>)
add_subdirectory(example)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS adapter.py)
file(READ adapter.py adapter)
file(CONFIGURE OUTPUT adapter_source.inc CONTENT "R\"python(@adapter@)python\"\n" @ONLY)

lockstep_library(external PUBLIC lockstep_executors PRIVATE dlpack::dlpack ${CMAKE_DL_LIBS})
target_include_directories(lockstep_external PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(LOCKSTEP_BUILD_TESTS)
  add_dependencies(external_test example_plugin)
  target_compile_definitions(external_test PRIVATE LOCKSTEP_PYTHON="${LOCKSTEP_PYTHON}"
                             LOCKSTEP_EXAMPLE_PLUGIN="$<TARGET_FILE:example_plugin>")
endif()
