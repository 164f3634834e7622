# Every folder is one library. Its *_test.cpp and *_bench.cpp files become one program each.

if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  include(GoogleTest)
  find_library(LOCKSTEP_RAPIDCHECK rapidcheck REQUIRED)
endif()
if(LOCKSTEP_BUILD_BENCHMARKS)
  find_package(benchmark REQUIRED)
endif()

function(lockstep_target_defaults target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  # Contraction would make results depend on the host's instruction set.
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           -ffp-contract=off -fno-semantic-interposition)
endfunction()

# lockstep_tests(NAME SOURCES file... LIBRARIES lib...) makes NAME_test.
function(lockstep_tests name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name}_test ${arg_SOURCES})
  lockstep_target_defaults(${name}_test)
  # Test code is glue, and optimizing it would double the build time.
  target_compile_options(${name}_test PRIVATE -O0)
  target_compile_definitions(${name}_test PRIVATE LOCKSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock_main
                                             ${LOCKSTEP_RAPIDCHECK})
  # A DISABLED_ test is a long one, which its folder registers under that label.
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES TEST_FILTER "-*DISABLED_*"
                       PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

# lockstep_library(NAME [SHARED] [FOLDERS sub...] [PUBLIC lib...] [PRIVATE lib...] [TEST lib...])
# makes lockstep_NAME, NAME_test and NAME_bench. TEST libraries are linked to the last two only.
function(lockstep_library name)
  cmake_parse_arguments(arg "SHARED" "" "FOLDERS;PUBLIC;PRIVATE;TEST" ${ARGN})
  list(TRANSFORM arg_FOLDERS APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_FOLDERS})
  set(tests ${sources})
  set(benchmarks ${sources})
  list(FILTER tests INCLUDE REGEX "_test\\.cpp$")
  list(FILTER benchmarks INCLUDE REGEX "_bench\\.cpp$")
  list(FILTER sources EXCLUDE REGEX "(_test|_bench|/main)\\.cpp$")

  set(library lockstep_${name})
  if(arg_SHARED)
    add_library(${library} SHARED ${sources})
  else()
    add_library(${library} STATIC ${sources})
  endif()
  lockstep_target_defaults(${library})
  target_link_libraries(${library} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})

  if(LOCKSTEP_BUILD_TESTS AND tests)
    lockstep_tests(${name} SOURCES ${tests} LIBRARIES ${library} ${arg_TEST})
  endif()

  if(LOCKSTEP_BUILD_BENCHMARKS AND benchmarks)
    add_executable(${name}_bench ${benchmarks})
    lockstep_target_defaults(${name}_bench)
    target_link_libraries(${name}_bench PRIVATE ${library} ${arg_TEST} benchmark::benchmark_main)
  endif()
endfunction()

function(lockstep_add_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list IN LISTS lists)
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
