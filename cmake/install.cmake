# What `cmake --install` and CPack ship. The program finds its libraries and its suite from its own
# place, so the layout under the prefix is fixed and the whole can be moved.

include(CMakePackageConfigHelpers)
include(${CMAKE_CURRENT_LIST_DIR}/lockstep_add_tests.cmake)

set(libraries program reference oracle executors plan cpu cuda)
add_executable(lockstep::lockstep ALIAS lockstep)
foreach(name IN LISTS libraries)
  add_library(lockstep::${name} ALIAS lockstep_${name})
  set_target_properties(lockstep_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(lockstep_${name} PUBLIC cxx_std_20)
endforeach()
list(TRANSFORM libraries PREPEND lockstep_)

install(TARGETS lockstep lockstep_plugin EXPORT lockstep_tools RUNTIME DESTINATION bin)
install(TARGETS ${libraries} lockstep_cuda_headers EXPORT lockstep_libraries
        ARCHIVE DESTINATION lib/lockstep INCLUDES DESTINATION include/lockstep)

file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR} program/*.h reference/*.h executors/*.h)
foreach(header ${headers} conformance/oracle/oracle.h executors/cpu/cpu_backend.h
               executors/cuda/cuda_backend.h executors/cuda/gates.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/lockstep/${folder})
endforeach()
install(FILES executors/external/lockstep_plugin.h DESTINATION include)

install(DIRECTORY cases ci/templates DESTINATION share/lockstep USE_SOURCE_PERMISSIONS)
install(DIRECTORY executors/external/example/ DESTINATION share/lockstep/example-plugin)
install(FILES program/program.schema.json executors/external/adapter.py DESTINATION share/lockstep)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/lockstep)
install(DIRECTORY docs DESTINATION share/doc/lockstep)

set(config_folder lib/cmake/lockstep)
install(EXPORT lockstep_tools NAMESPACE lockstep:: DESTINATION ${config_folder})
install(EXPORT lockstep_libraries NAMESPACE lockstep:: DESTINATION ${config_folder})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/lockstep-config.cmake cmake/lockstep_add_tests.cmake
              ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${config_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_CONTACT "The Lockstep authors")
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_PACKAGE_DESCRIPTION
      "Runs tensor programs on a reference interpreter and on backends, and compares the outputs.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
