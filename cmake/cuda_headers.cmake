# Lockstep needs only CUDA's headers to build: the driver and NVRTC are opened at run time.
# They come from a toolkit, or from NVIDIA's wheels where ci/setup unpacked them.

if(DEFINED ENV{XDG_CACHE_HOME})
  set(LOCKSTEP_TOOLS_DIR $ENV{XDG_CACHE_HOME}/lockstep/tools)
else()
  set(LOCKSTEP_TOOLS_DIR $ENV{HOME}/.cache/lockstep/tools)
endif()
set(cuda_roots $ENV{CUDA_HOME} /usr/local/cuda ${LOCKSTEP_TOOLS_DIR}/cuda/nvidia/cu13)

find_path(LOCKSTEP_CUDA_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} PATH_SUFFIXES include REQUIRED)
find_library(LOCKSTEP_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 HINTS ${cuda_roots}
             PATH_SUFFIXES lib64 lib)
find_program(LOCKSTEP_PTXAS ptxas HINTS ${cuda_roots} PATH_SUFFIXES bin)

add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM
                           INTERFACE $<BUILD_INTERFACE:${LOCKSTEP_CUDA_INCLUDE_DIR}>)

# For tests that call NVRTC themselves. It opens its builtins by bare name, which works off the
# loader's path only if they are already loaded.
cmake_path(GET LOCKSTEP_NVRTC PARENT_PATH nvrtc_folder)
file(GLOB nvrtc_builtins ${nvrtc_folder}/libnvrtc-builtins.so.*.*)
add_library(lockstep_linked_nvrtc INTERFACE)
target_link_libraries(lockstep_linked_nvrtc INTERFACE ${LOCKSTEP_NVRTC} ${nvrtc_builtins})
target_link_options(lockstep_linked_nvrtc INTERFACE LINKER:--no-as-needed)
