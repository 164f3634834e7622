find_package(CLI11 REQUIRED)

add_executable(lockstep_benchmark main.cpp)
lockstep_target_defaults(lockstep_benchmark)
target_link_libraries(lockstep_benchmark PRIVATE lockstep_runner lockstep_cpu
                                                 CLI11::CLI11 benchmark::benchmark)
