find_package(hwy REQUIRED)

lockstep_library(reference FOLDERS core ops PUBLIC lockstep_program fmt::fmt PRIVATE hwy::hwy)
