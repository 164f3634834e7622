// Modules, libraries, the linker, functions and kernel launches.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "conformance/virtual_gpu/abi/image.h"
#include "conformance/virtual_gpu/api/entry.h"
#include "conformance/virtual_gpu/module_cache.h"
#include "conformance/virtual_gpu/properties.h"

namespace lockstep::virtual_gpu {
namespace {

constexpr std::size_t kMaxParameterBytes = 32764;
// The linker's output is its PTX inputs, each after this line.
constexpr std::string_view kLinkedUnit = "// Lockstep linked unit\n";

// Also serves as a CUlibrary, whose CUkernels are functions of no context.
struct Module final : Object {
  using Handle = CUmodule;
  static constexpr auto kNoun = "module";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_HANDLE;

  Module(CUcontext context, std::shared_ptr<const ptx::Module> code)
      : Object(context), loaded(std::move(code), gpu().engine.memory()) {}
  ~Module() override {
    for (const auto& [kernel, function] : functions) {
      function->retire();
      function->module = nullptr;
      function->kernel = nullptr;
    }
  }

  ptx::LoadedModule loaded;
  std::map<const ptx::Kernel*, std::shared_ptr<Function>> functions;
};

struct Linker final : Object {
  using Handle = CUlinkState;
  static constexpr auto kNoun = "linker";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_HANDLE;

  abi::JitLogs logs;
  std::string output;
};

std::size_t limit(CUdevice_attribute attribute) {
  return device_attribute(attribute, gpu().engine.settings().sm);
}

[[noreturn]] void refuse_image(const abi::JitLogs& logs, CUresult result, const char* reason) {
  logs.write_error(reason);
  refuse(reason, result);
}

// The newest PTX in the image that the device can run.
std::string choose_ptx(std::string_view image, const abi::JitLogs& logs) {
  std::vector<abi::Code> members = abi::unpack(image);
  if (members.empty()) refuse_image(logs, CUDA_ERROR_INVALID_IMAGE, "the fatbin is damaged");
  abi::Code* best = nullptr;
  for (abi::Code& code : members) {
    if (!code.is_ptx || code.sm > gpu().engine.settings().sm) continue;
    if (best == nullptr || code.sm > best->sm) best = &code;
  }
  if (best == nullptr) {
    refuse_image(logs, CUDA_ERROR_NO_BINARY_FOR_GPU,
                 "the image has no PTX for this SM, and the virtual GPU cannot run machine code; "
                 "build it with -gencode arch=compute_NN,code=compute_NN");
  }
  return std::move(best->bytes);
}

std::vector<std::string> split_units(std::string text) {
  std::vector<std::string> units;
  if (!text.starts_with(kLinkedUnit)) {
    units.push_back(std::move(text));
    return units;
  }
  for (std::size_t at = 0; at != std::string::npos;) {
    const std::size_t begin = at + kLinkedUnit.size();
    at = text.find(kLinkedUnit, begin);
    units.push_back(text.substr(begin, at - begin));
  }
  return units;
}

std::shared_ptr<const ptx::Module> compile(std::string_view image, const abi::JitLogs& logs) {
  try {
    auto code = decode_module(split_units(choose_ptx(image, logs)), gpu().engine.settings().sm);
    for (const ptx::Kernel& kernel : code->kernels()) {
      if (kernel.parameter_bytes > kMaxParameterBytes) {
        refuse_image(logs, CUDA_ERROR_INVALID_PTX, "kernel parameters exceed 32,764 bytes");
      }
      if (kernel.static_shared_bytes > kDefaultSharedBytes) {
        refuse_image(logs, CUDA_ERROR_INVALID_PTX, "static shared memory exceeds 48 KiB");
      }
    }
    return code;
  } catch (const ptx::ParseError& error) {
    const bool too_new = error.kind() == ptx::ParseError::Kind::kVersionTooNew;
    refuse_image(logs, too_new ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_ERROR_INVALID_PTX,
                 error.what());
  }
}

std::string_view image_in_memory(const void* image) {
  require(image != nullptr, "the image is null");
  return abi::image_at(image);
}

std::string image_in_file(const char* path) {
  auto image = abi::read_image_file(&required(path));
  if (!image) throw Refusal(CUDA_ERROR_FILE_NOT_FOUND, fmt::format("cannot read {}", path));
  return std::move(*image);
}

CUmodule load(CUcontext context, std::string_view image, const abi::JitLogs& logs) {
  return handle_of(gpu().create<Module>(context, compile(image, logs)));
}

void load_data(CUmodule* module, const void* image, unsigned count, CUjit_option* options,
               void** values) {
  required(module);
  *module = load(gpu().current_handle(), image_in_memory(image), {count, options, values});
}

void load_plain(CUmodule* module, const void* image) {
  load_data(module, image, 0, nullptr, nullptr);
}

void load_file(CUmodule* module, const char* path) {
  required(module);
  *module = load(gpu().current_handle(), image_in_file(path), {});
}

void load_library(CUlibrary* library, std::string_view image, const abi::JitLogs& logs) {
  required(library);
  *library = reinterpret_cast<CUlibrary>(load(nullptr, image, logs));
}

void unload(CUmodule handle) {
  const Module& module = lookup<Module>(handle);
  gpu().wait_for_all();
  gpu().destroy(module);
}

void get_function(CUfunction* handle, CUmodule owner, const char* name) {
  Module& module = lookup<Module>(owner);
  const ptx::Kernel* kernel = module.loaded.module().find_kernel(&required(name));
  if (kernel == nullptr) {
    throw Refusal(CUDA_ERROR_NOT_FOUND, fmt::format("the module has no kernel {}", name));
  }
  auto& function = module.functions[kernel];
  if (!function) {
    function = std::make_shared<Function>(module.context());
    function->name = name;
    function->owner = owner;
    function->module = &module.loaded;
    function->kernel = kernel;
    function->max_dynamic_shared_bytes = kDefaultSharedBytes - kernel->static_shared_bytes;
  }
  required(handle) = handle_of(*function);
}

void get_global(CUdeviceptr* address, std::size_t* size, CUmodule module, const char* name) {
  const auto variable = lookup<Module>(module).loaded.find_variable(&required(name));
  if (!variable) {
    throw Refusal(CUDA_ERROR_NOT_FOUND, fmt::format("the module has no variable {}", name));
  }
  if (address != nullptr) *address = variable->base;
  if (size != nullptr) *size = variable->size;
}

CUmodule as_module(CUlibrary library) { return reinterpret_cast<CUmodule>(library); }
CUfunction as_function(CUkernel kernel) { return reinterpret_cast<CUfunction>(kernel); }

void create_linker(unsigned count, CUjit_option* options, void** values, CUlinkState* state) {
  required(state);
  gpu().current_context();
  Linker& linker = gpu().create<Linker>();
  linker.logs = {count, options, values};
  *state = handle_of(linker);
}

void link_image(CUlinkState state, std::string_view image) {
  Linker& linker = lookup<Linker>(state);
  const std::string text = choose_ptx(image, linker.logs);
  linker.output.append(kLinkedUnit).append(text);
}

void link_data(CUlinkState state, CUjitInputType /*type*/, void* data, std::size_t size,
               const char* /*name*/, unsigned /*count*/, CUjit_option* /*options*/,
               void** /*values*/) {
  link_image(state, {&required(static_cast<const char*>(data)), size});
}

void link_file(CUlinkState state, CUjitInputType /*type*/, const char* path, unsigned /*count*/,
               CUjit_option* /*options*/, void** /*values*/) {
  link_image(state, image_in_file(path));
}

void complete_link(CUlinkState state, void** image, std::size_t* size) {
  Linker& linker = lookup<Linker>(state);
  compile(linker.output, linker.logs);
  required(image) = linker.output.data();
  if (size != nullptr) *size = linker.output.size() + 1;
}

std::size_t function_attribute(const Function& function, CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return function.kernel->max_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return function.kernel->static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return function.kernel->local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return 32;  // nominal: PTX has no register allocation
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
      return function.module->module().target_sm();
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return gpu().engine.settings().sm;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return function.max_dynamic_shared_bytes;
    default:
      require(attribute < CU_FUNC_ATTRIBUTE_MAX, "the attribute is unknown");
      return 0;
  }
}

void get_function_attribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  required(value) = static_cast<int>(function_attribute(lookup<Function>(function), attribute));
}

void set_function_attribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  Function& function = lookup<Function>(handle);
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;  // a hint
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          "the attribute is read-only or not modelled");
  require(value >= 0 && value + function.kernel->static_shared_bytes <=
                            limit(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          "this SM has less shared memory than that");
  function.max_dynamic_shared_bytes = value;
}

void get_parameter_info(CUfunction function, std::size_t index, std::size_t* offset,
                        std::size_t* size) {
  const auto& parameters = lookup<Function>(function).kernel->parameters;
  if (index >= parameters.size()) answer(CUDA_ERROR_INVALID_VALUE);
  required(offset) = parameters[index].offset;
  if (size != nullptr) *size = parameters[index].size;
}

void get_occupancy(int* blocks, CUfunction function, int threads, std::size_t dynamic_shared) {
  const ptx::Kernel& kernel = *lookup<Function>(function).kernel;
  require(threads > 0, "the block is empty");
  const std::size_t warps = (static_cast<std::size_t>(threads) + 31) / 32;
  const std::size_t shared = std::max<std::size_t>(kernel.static_shared_bytes + dynamic_shared, 1);
  required(blocks) = static_cast<int>(
      std::min({limit(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR),
                limit(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / 32 / warps,
                limit(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) / shared}));
}

void suggest_block_size(int* grid, int* block, CUfunction function, CUoccupancyB2DSize shared_for,
                        std::size_t dynamic_shared, int most) {
  const auto allowed = static_cast<int>(lookup<Function>(function).kernel->max_threads);
  required(block) = most > 0 ? std::min(most, allowed) : allowed;
  get_occupancy(grid, function, *block, shared_for ? shared_for(*block) : dynamic_shared);
  *grid *= static_cast<int>(limit(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

void check_dimensions(const KernelLaunch& launch) {
  const auto fits = [](const ptx::Dim3& size, CUdevice_attribute x) {
    const auto within = [x](std::size_t length, int axis) {
      return length >= 1 && length <= limit(static_cast<CUdevice_attribute>(x + axis));
    };
    return within(size.x, 0) && within(size.y, 1) && within(size.z, 2);
  };
  const ptx::Kernel& kernel = *launch.function->kernel;
  const ptx::Dim3& block = launch.block;
  const char* problem = nullptr;
  if (!fits(launch.grid, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)) {
    problem = "the grid is empty or too large";
  } else if (!fits(block, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X) ||
             block.x * block.y * block.z > std::min(kernel.max_threads, 1024U)) {
    problem = "the block is empty or too large";
  } else if (kernel.required_block &&
             *kernel.required_block != std::array{block.x, block.y, block.z}) {
    problem = "the block is not the size that .reqntid requires";
  } else if (launch.dynamic_shared_bytes > launch.function->max_dynamic_shared_bytes) {
    problem = "it asks for more shared memory than it opted in to";
  }
  if (problem == nullptr) return;
  throw Refusal(CUDA_ERROR_INVALID_VALUE, fmt::format("kernel {}: {}", kernel.name, problem));
}

std::vector<std::byte> unpack_extra(const ptx::Kernel& kernel, void** extra) {
  const std::byte* buffer = nullptr;
  std::size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      buffer = static_cast<const std::byte*>(extra[1]);
    } else {
      require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE, "an extra launch option is unknown");
      size = required(static_cast<const std::size_t*>(extra[1]));
    }
  }
  require(size >= kernel.parameter_bytes, "the parameter buffer is too small");
  const auto bytes = array_of(buffer, kernel.parameter_bytes);
  return {bytes.begin(), bytes.end()};
}

std::vector<std::byte> gather_parameters(const ptx::Kernel& kernel, void** pointers, void** extra) {
  require(pointers == nullptr || extra == nullptr, "parameters are given in two ways");
  if (extra != nullptr) return unpack_extra(kernel, extra);
  require(pointers != nullptr || kernel.parameters.empty(), "the kernel's parameters are missing");
  std::vector<std::byte> bytes(kernel.parameter_bytes);
  for (const ptx::Parameter& parameter : kernel.parameters) {
    require(*pointers != nullptr, "a pointer to a kernel parameter is null");
    std::memcpy(bytes.data() + parameter.offset, *pointers++, parameter.size);
  }
  return bytes;
}

void launch_kernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   CUstream handle, void** parameters, void** extra) {
  gpu().current_context();
  Stream& stream = gpu().stream(handle);
  KernelLaunch launch = make_launch({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                     shared_bytes, parameters, extra});
  CUcontext context = launch.function->context();
  require(context == nullptr || context == stream.context(),
          "the function and the stream are of different contexts", CUDA_ERROR_INVALID_HANDLE);
  gpu().submit(stream, std::move(launch));
}

void launch_configured(const CUlaunchConfig* config, CUfunction function, void** parameters,
                       void** extra) {
  const CUlaunchConfig& c = required(config);
  for (const CUlaunchAttribute& attribute : array_of(c.attrs, c.numAttrs)) {
    require(attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE ||
                attribute.id == CU_LAUNCH_ATTRIBUTE_PRIORITY ||
                attribute.id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
            "of the launch attributes, only hints are accepted", CUDA_ERROR_NOT_SUPPORTED);
  }
  launch_kernel(function, c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ,
                c.sharedMemBytes, c.hStream, parameters, extra);
}

}  // namespace

KernelLaunch make_launch(const CUDA_KERNEL_NODE_PARAMS_v1& p) {
  KernelLaunch launch{lookup<Function>(p.func).shared_from_this(),
                      {p.gridDimX, p.gridDimY, p.gridDimZ},
                      {p.blockDimX, p.blockDimY, p.blockDimZ},
                      p.sharedMemBytes};
  check_dimensions(launch);
  launch.parameters = gather_parameters(*launch.function->kernel, p.kernelParams, p.extra);
  return launch;
}

std::vector<Entry> module_entries() {
  return {
      LOCKSTEP_ENTRY(ModuleLoad, 2000, load_file),
      LOCKSTEP_ENTRY(ModuleLoadData, 2000, load_plain),
      LOCKSTEP_ENTRY(ModuleLoadFatBinary, 2000, load_plain),
      LOCKSTEP_ENTRY(ModuleLoadDataEx, 2010, load_data),
      LOCKSTEP_ENTRY(ModuleUnload, 2000, unload),
      LOCKSTEP_ENTRY(ModuleGetFunction, 2000, get_function),
      LOCKSTEP_ENTRY(ModuleGetGlobal, 3020, get_global),
      LOCKSTEP_ENTRY(ModuleGetLoadingMode, 11070,
                     [](CUmoduleLoadingMode* mode) { required(mode) = CU_MODULE_EAGER_LOADING; }),
      LOCKSTEP_ENTRY(LibraryLoadData, 12000,
                     [](CUlibrary* library, const void* image, CUjit_option* options, void** values,
                        unsigned count, auto, auto, auto) {
                       load_library(library, image_in_memory(image), {count, options, values});
                     }),
      LOCKSTEP_ENTRY(LibraryLoadFromFile, 12000,
                     [](CUlibrary* library, const char* path, CUjit_option* options, void** values,
                        unsigned count, auto, auto, auto) {
                       load_library(library, image_in_file(path), {count, options, values});
                     }),
      LOCKSTEP_ENTRY(LibraryUnload, 12000, [](CUlibrary library) { unload(as_module(library)); }),
      LOCKSTEP_ENTRY(LibraryGetKernel, 12000,
                     [](CUkernel* kernel, CUlibrary library, const char* name) {
                       get_function(reinterpret_cast<CUfunction*>(kernel), as_module(library),
                                    name);
                     }),
      LOCKSTEP_ENTRY(LibraryGetModule, 12000,
                     [](CUmodule* module, CUlibrary library) {
                       required(module) = handle_of(lookup<Module>(as_module(library)));
                     }),
      LOCKSTEP_ENTRY(LibraryGetGlobal, 12000,
                     [](CUdeviceptr* address, std::size_t* size, CUlibrary library,
                        const char* name) { get_global(address, size, as_module(library), name); }),
      LOCKSTEP_ENTRY(KernelGetFunction, 12000,
                     [](CUfunction* function, CUkernel kernel) {
                       required(function) = handle_of(lookup<Function>(as_function(kernel)));
                     }),
      LOCKSTEP_ENTRY(LinkCreate, 6050, create_linker),
      LOCKSTEP_OTHER_ABI(LinkCreate, 5050, create_linker),
      LOCKSTEP_ENTRY(LinkAddData, 6050, link_data),
      LOCKSTEP_OTHER_ABI(LinkAddData, 5050, link_data),
      LOCKSTEP_ENTRY(LinkAddFile, 6050, link_file),
      LOCKSTEP_OTHER_ABI(LinkAddFile, 5050, link_file),
      LOCKSTEP_ENTRY(LinkComplete, 5050, complete_link),
      LOCKSTEP_ENTRY(LinkDestroy, 5050,
                     [](CUlinkState state) { gpu().destroy(lookup<Linker>(state)); }),
      LOCKSTEP_ENTRY(FuncGetAttribute, 2020, get_function_attribute),
      LOCKSTEP_ENTRY(FuncSetAttribute, 9000, set_function_attribute),
      LOCKSTEP_ENTRY(FuncSetCacheConfig, 3000,
                     [](CUfunction function, CUfunc_cache) { lookup<Function>(function); }),
      LOCKSTEP_ENTRY(FuncGetModule, 11000,
                     [](CUmodule* module, CUfunction function) {
                       required(module) = lookup<Function>(function).owner;
                     }),
      LOCKSTEP_ENTRY(FuncGetName, 12030,
                     [](const char** name, CUfunction function) {
                       required(name) = lookup<Function>(function).name.c_str();
                     }),
      LOCKSTEP_ENTRY(FuncGetParamInfo, 12040, get_parameter_info),
      LOCKSTEP_ENTRY(OccupancyMaxActiveBlocksPerMultiprocessor, 6050, get_occupancy),
      LOCKSTEP_ENTRY(OccupancyMaxPotentialBlockSize, 6050, suggest_block_size),
      LOCKSTEP_ENTRY(LaunchKernel, 4000, launch_kernel),
      LOCKSTEP_ENTRY(LaunchKernelEx, 11060, launch_configured),
  };
}

}  // namespace lockstep::virtual_gpu
