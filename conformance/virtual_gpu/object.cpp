#include "conformance/virtual_gpu/object.h"

#include <unordered_map>

namespace lockstep::virtual_gpu {
namespace {

// No address is this high, so a conditional handle can stand for itself in a footprint.
std::uintptr_t next_id = std::uintptr_t{0xC0DE} << 48;

// Never destroyed, as clients release handles from their own exit handlers.
std::unordered_map<std::uintptr_t, Object*>& objects() {
  static auto* const table = new std::unordered_map<std::uintptr_t, Object*>;
  return *table;
}

}  // namespace

void refuse(const char* reason, CUresult result) { throw Refusal(result, reason); }

void answer(CUresult result) { throw Refusal(result, "", Refusal::Kind::kAnswer); }

void refuse_handle(bool is_null, const char* noun, CUresult result) {
  if (is_null) throw Refusal(result, std::string("the ") + noun + " is null");
  throw Refusal(result, std::string("the ") + noun + " was destroyed, or never existed",
                Refusal::Kind::kUndefined);
}

Object::Object(CUcontext context) : id_(next_id += 16), context_(context) {
  objects().emplace(id_, this);
}

void Object::retire() { objects().erase(id_); }

Object* Object::find(std::uintptr_t id) {
  const auto found = objects().find(id);
  return found == objects().end() ? nullptr : found->second;
}

}  // namespace lockstep::virtual_gpu
