find_package(hwy REQUIRED)

lockstep_library(cpu PUBLIC lockstep_plan PRIVATE hwy::hwy TEST hwy::hwy)
# Plain loops over 16 lanes are left to the compiler, once for each instruction set.
target_compile_options(lockstep_cpu PRIVATE -ftree-vectorize -fopenmp-simd -fno-math-errno
                                            -fno-trapping-math)
