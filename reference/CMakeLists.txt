find_package(hwy REQUIRED)

lockstep_library(reference FOLDERS core ops PUBLIC lockstep_program fmt::fmt PRIVATE hwy::hwy)

# GCC's -O2 leaves a loop of unknown length scalar, and so does keeping errno and the exception
# flags, which nothing reads. None of these options changes a result.
target_compile_options(lockstep_reference PRIVATE -O3 -fno-math-errno -fno-trapping-math
                       PUBLIC -fopenmp-simd)
# glibc declares its vector functions only under this macro. The option of that name stays off.
set_source_files_properties(library_functions.cpp PROPERTIES COMPILE_DEFINITIONS __FAST_MATH__)
