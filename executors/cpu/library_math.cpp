#include "executors/cpu/library_math.h"

#include "executors/cpu/element_types.h"
#include "executors/cpu/scalar_math.h"

namespace lockstep::cpu {
namespace {

using plan::ScalarOp;

template <typename T>
T element(const Lanes& lanes, std::size_t index) {
  return static_cast<const T*>(lanes.data)[index & lanes.mask];
}

template <typename T, T (*Function)(T)>
void each(void* out, const Lanes* operands, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i)
    static_cast<T*>(out)[i] = Function(element<T>(operands[0], i));
}

template <typename T, T (*Function)(T, T)>
void each_pair(void* out, const Lanes* operands, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] = Function(element<T>(operands[0], i), element<T>(operands[1], i));
  }
}

template <std::floating_point T>
MapFunction scalar_function(ScalarOp op) {
  switch (op) {
    case ScalarOp::Exp:
      return each<T, std::exp>;
    case ScalarOp::Expm1:
      return each<T, std::expm1>;
    case ScalarOp::Log:
      return each<T, std::log>;
    case ScalarOp::Log1p:
      return each<T, std::log1p>;
    case ScalarOp::Sin:
      return each<T, std::sin>;
    case ScalarOp::Cos:
      return each<T, std::cos>;
    case ScalarOp::Tan:
      return each<T, std::tan>;
    case ScalarOp::Asin:
      return each<T, std::asin>;
    case ScalarOp::Acos:
      return each<T, std::acos>;
    case ScalarOp::Atan:
      return each<T, std::atan>;
    case ScalarOp::Sinh:
      return each<T, std::sinh>;
    case ScalarOp::Cosh:
      return each<T, std::cosh>;
    case ScalarOp::Tanh:
      return each<T, std::tanh>;
    case ScalarOp::Asinh:
      return each<T, std::asinh>;
    case ScalarOp::Acosh:
      return each<T, std::acosh>;
    case ScalarOp::Atanh:
      return each<T, std::atanh>;
    case ScalarOp::Erf:
      return each<T, std::erf>;
    case ScalarOp::Pow:
      return each_pair<T, std::pow>;
    case ScalarOp::Rem:
      return each_pair<T, std::fmod>;
    default:
      return nullptr;
  }
}

template <std::integral T>
MapFunction scalar_function(ScalarOp op) {
  return op == ScalarOp::Pow ? each_pair<T, power<T>> : nullptr;
}

}  // namespace

MapFunction scalar_math_function(ScalarOp op, DType dtype) {
  return with_number_type(dtype, [&](auto zero) { return scalar_function<decltype(zero)>(op); });
}

MapFunction math_function(ScalarOp op, DType dtype) {
  MapFunction function = dtype == DType::F32 ? f32_vector_function(op) : nullptr;
  if (function == nullptr) function = wide_vector_function(op, dtype);
  if (function == nullptr) function = scalar_math_function(op, dtype);
  if (function != nullptr) return function;
  throw std::logic_error(std::string(name_of(op)) + " is not defined for " +
                         std::string(name_of(dtype)));
}

void narrow_keeping_trace(void* out, const Lanes* operands, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<float*>(out)[i] = narrow_to_odd(element<double>(operands[0], i));
  }
}

}  // namespace lockstep::cpu
