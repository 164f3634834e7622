cmake_minimum_required(VERSION 3.22)
project(lockstep_example_plugin LANGUAGES C CXX)

if(NOT TARGET lockstep::plugin)
  find_package(lockstep REQUIRED)
endif()

add_library(example_plugin MODULE example_plugin.c)
target_link_libraries(example_plugin PRIVATE lockstep::plugin)
set_target_properties(example_plugin PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden)
