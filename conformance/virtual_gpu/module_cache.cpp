#include "conformance/virtual_gpu/module_cache.h"

#include <cuda.h>

#include <unordered_map>
#include <utility>
#include <vector>

namespace lockstep::virtual_gpu {
namespace {

// Of PTX text, in each of two generations.
constexpr std::size_t kGenerationBytes = std::size_t{16} << 20;

// CUDA 12.x came with PTX 8.x or the version before it, and 13.x with 9.x.
constexpr int kMaxPtxVersion = (CUDA_VERSION / 1000 - 4) * 10 + CUDA_VERSION % 1000 / 10;

// When the young generation fills it replaces the old, so what was not used meanwhile is dropped.
struct Cache {
  using Generation = std::unordered_map<std::string, std::shared_ptr<const ptx::Module>>;

  Generation young;
  Generation old;
  std::size_t young_bytes = 0;
};

}  // namespace

std::shared_ptr<const ptx::Module> decode_module(std::span<const std::string> texts, int sm) {
  static Cache& cache = *new Cache;
  std::string key = std::to_string(sm);
  for (const std::string& text : texts) key.append(1, '\0').append(text);
  if (const auto found = cache.young.find(key); found != cache.young.end()) return found->second;

  const auto survivor = cache.old.extract(key);
  auto module = survivor
                    ? survivor.mapped()
                    : ptx::Module::link(std::vector<std::string_view>(texts.begin(), texts.end()),
                                        {sm, kMaxPtxVersion});
  if (cache.young_bytes > kGenerationBytes) {
    cache.old = std::exchange(cache.young, {});
    cache.young_bytes = 0;
  }
  cache.young_bytes += key.size();
  cache.young.emplace(std::move(key), module);
  return module;
}

}  // namespace lockstep::virtual_gpu
