#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "conformance/virtual_gpu/ptx/lanes.h"

namespace lockstep::ptx {

// PTX's types, each one bit so that `|` makes a set of them.
enum Type : U32 {
  kPred = 1U << 0,
  kB8 = 1U << 1,
  kB16 = 1U << 2,
  kB32 = 1U << 3,
  kB64 = 1U << 4,
  kU8 = 1U << 5,
  kU16 = 1U << 6,
  kU32 = 1U << 7,
  kU64 = 1U << 8,
  kS8 = 1U << 9,
  kS16 = 1U << 10,
  kS32 = 1U << 11,
  kS64 = 1U << 12,
  kF16 = 1U << 13,
  kBf16 = 1U << 14,
  kTf32 = 1U << 15,
  kF32 = 1U << 16,
  kF64 = 1U << 17,
  kU16x2 = 1U << 18,
  kS16x2 = 1U << 19,
  kF16x2 = 1U << 20,
  kBf16x2 = 1U << 21,
  kF32x2 = 1U << 22,
};
using TypeSet = U32;

inline constexpr std::array<std::string_view, 23> kTypeNames = {
    "pred", "b8",  "b16",  "b32",  "b64", "u8",  "u16",   "u32",   "u64",   "s8",     "s16",  "s32",
    "s64",  "f16", "bf16", "tf32", "f32", "f64", "u16x2", "s16x2", "f16x2", "bf16x2", "f32x2"};

inline constexpr TypeSet kBitTypes = kB16 | kB32 | kB64;
inline constexpr TypeSet kSignedTypes = kS16 | kS32 | kS64;
inline constexpr TypeSet kIntegerTypes = kU16 | kU32 | kU64 | kSignedTypes;
inline constexpr TypeSet kByteTypes = kB8 | kU8 | kS8;
inline constexpr TypeSet kHalfTypes = kF16 | kBf16 | kF16x2 | kBf16x2;
inline constexpr TypeSet kFloatTypes = kHalfTypes | kF32 | kF64 | kF32x2;
inline constexpr TypeSet kScalarTypes = kBitTypes | kIntegerTypes | kF32 | kF64;
inline constexpr TypeSet kPairTypes = kU16x2 | kS16x2 | kF16x2 | kBf16x2 | kF32x2;

constexpr bool is(Type type, TypeSet set) { return (type & set) != 0; }
constexpr bool is_signed(Type type) { return is(type, kS8 | kSignedTypes | kS16x2); }

constexpr U32 bit_count(Type type) {
  if (type == kPred) return 1;
  if (is(type, kByteTypes)) return 8;
  if (is(type, kB16 | kU16 | kS16 | kF16 | kBf16)) return 16;
  return is(type, kB64 | kU64 | kS64 | kF64 | kF32x2) ? 64 : 32;
}

constexpr Storage storage_of(Type type) {
  if (type == kPred) return Storage::kPredicate;
  return bit_count(type) == 64 ? Storage::k64 : Storage::k32;
}

// The type of each half of a pair, or the type itself.
constexpr Type element_of(Type type) {
  switch (type) {
    case kU16x2:
      return kU16;
    case kS16x2:
      return kS16;
    case kF16x2:
      return kF16;
    case kBf16x2:
      return kBf16;
    case kF32x2:
      return kF32;
    default:
      return type;
  }
}

constexpr std::string_view name_of(Type type) { return kTypeNames[std::countr_zero(U32{type})]; }

constexpr std::optional<Type> type_named(std::string_view name) {
  for (U32 index = 0; index < kTypeNames.size() && name.size() >= 2; ++index) {
    const std::string_view candidate = kTypeNames[index];
    if (candidate[0] == name[0] && candidate[1] == name[1] && candidate == name) {
      return static_cast<Type>(1U << index);
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::ptx
