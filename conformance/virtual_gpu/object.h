#pragma once

#include <cuda.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <typeinfo>

namespace lockstep::virtual_gpu {

// Ends a driver call with an error.
class Refusal : public std::runtime_error {
 public:
  enum class Kind {
    kMistake,    // which a real driver refuses too
    kUndefined,  // which a real driver may not notice
    kAnswer,     // an ordinary outcome, such as NOT_READY
  };

  Refusal(CUresult result, const std::string& reason, Kind kind = Kind::kMistake)
      : std::runtime_error(reason), result_(result), kind_(kind) {}
  CUresult result() const { return result_; }
  Kind kind() const { return kind_; }

 private:
  CUresult result_;
  Kind kind_;
};

[[noreturn]] void refuse(const char* reason, CUresult result = CUDA_ERROR_INVALID_VALUE);
[[noreturn]] void answer(CUresult result);

inline void require(bool condition, const char* reason,
                    CUresult result = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) refuse(reason, result);
}

template <class T>
T& required(T* pointer) {
  require(pointer != nullptr, "a required pointer is null");
  return *pointer;
}

// Anything that a client names by a handle. Handles are numbers that are never used twice, even
// across resets, so a stale one is always recognized. Guarded by the driver's lock.
class Object {
 public:
  explicit Object(CUcontext context = nullptr);
  virtual ~Object() { retire(); }
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;

  std::uintptr_t id() const { return id_; }
  // Null for what belongs to no context.
  CUcontext context() const { return context_; }
  // Invalidates the handle, though queued work may keep the object alive.
  void retire();

  static Object* find(std::uintptr_t id);

 private:
  std::uintptr_t id_;
  CUcontext context_;
};

// Each kind of object has a Handle type, a kNoun and the kInvalid result for a bad handle.
template <class T>
typename T::Handle handle_of(const T& object) {
  return reinterpret_cast<typename T::Handle>(object.id());
}

template <class T>
T* find(typename T::Handle handle) {
  Object* object = Object::find(reinterpret_cast<std::uintptr_t>(handle));
  return object != nullptr && typeid(*object) == typeid(T) ? static_cast<T*>(object) : nullptr;
}

[[noreturn]] void refuse_handle(bool is_null, const char* noun, CUresult result);

template <class T>
T& lookup(typename T::Handle handle) {
  T* object = find<T>(handle);
  if (object == nullptr) refuse_handle(!handle, T::kNoun, T::kInvalid);
  return *object;
}

}  // namespace lockstep::virtual_gpu
