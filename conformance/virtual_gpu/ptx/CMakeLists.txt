lockstep_library(ptx PRIVATE fmt::fmt TEST fmt::fmt lockstep_cuda_headers lockstep_linked_nvrtc)
# These let the lane loops become vector code. None of them changes a result.
target_compile_options(lockstep_ptx PRIVATE -ftree-vectorize -fopenmp-simd -fno-math-errno
                                            -fno-trapping-math $<$<CXX_COMPILER_ID:GNU>:-fpeel-loops>)
