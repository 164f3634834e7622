# lockstep_stand_in_driver(NAME LIB) makes a shared library with libcuda.so.1's symbols, each of
# which calls the abi::dispatch that LIB defines.
function(lockstep_stand_in_driver name library)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/exports.map)
  add_library(${name} SHARED $<TARGET_OBJECTS:lockstep_driver_exports>)
  target_link_libraries(${name} PRIVATE ${library})
  target_link_options(${name} PRIVATE LINKER:--version-script=${script} LINKER:-Bsymbolic
                      LINKER:-z,nodelete)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${script})
  install(TARGETS ${name} LIBRARY DESTINATION lib/lockstep)
endfunction()
