find_package(hwy REQUIRED)

lockstep_library(reference FOLDERS core ops PUBLIC lockstep_program fmt::fmt PRIVATE hwy::hwy)

# GCC's -O2 leaves a loop of unknown length scalar, and these files are little else.
set_source_files_properties(value.cpp matrix.cpp core/softmax_and_norms.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
