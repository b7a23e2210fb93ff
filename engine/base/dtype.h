#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace starmoe {

enum class DType : uint8_t { kF32, kBF16, kI32 };

[[noreturn]] void FailOnDType(DType dtype);

// Returns the value that goes with `dtype`. A new type adds a parameter that no caller can miss.
template <typename T>
constexpr T ByDType(DType dtype, T fp32, T bf16, T int32) {
  if (dtype == DType::kF32) return fp32;
  if (dtype == DType::kBF16) return bf16;
  if (dtype != DType::kI32) FailOnDType(dtype);
  return int32;
}

constexpr int64_t SizeOf(DType dtype) { return ByDType(dtype, 4, 2, 4); }
constexpr std::string_view Name(DType dtype) { return ByDType(dtype, "fp32", "bf16", "int32"); }

// Tells bf16 from fp32, and throws for any other type.
constexpr bool IsBf16Float(DType dtype) {
  if (dtype != DType::kF32 && dtype != DType::kBF16) FailOnDType(dtype);
  return dtype == DType::kBF16;
}

// How a matmul of fp32 inputs may form its products. See docs/precision.md for kInt16's error.
enum class Products : bool { kExact, kInt16 };

// How a model computes. With kInt16 every tensor is fp32, and matmuls with a weight use int16.
enum class Precision : uint8_t { kFp32, kBf16, kInt16 };
inline constexpr Precision kPrecisions[] = {Precision::kFp32, Precision::kBf16, Precision::kInt16};

constexpr DType StorageOf(Precision precision) {
  return precision == Precision::kBf16 ? DType::kBF16 : DType::kF32;
}
constexpr Products ProductsOf(Precision precision) {
  return precision == Precision::kInt16 ? Products::kInt16 : Products::kExact;
}
constexpr std::string_view Name(Precision precision) {
  return precision == Precision::kInt16 ? "int16" : Name(StorageOf(precision));
}

// The upper half of a float. Conversion rounds to nearest, ties to even.
struct BF16 {
  uint16_t bits;

  BF16() = default;
  explicit constexpr BF16(float value) : bits(Round(std::bit_cast<uint32_t>(value))) {}
  explicit constexpr operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

 private:
  static constexpr uint16_t Round(uint32_t word) {
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    return is_nan ? 0x7fc0 : static_cast<uint16_t>((word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
  }
};

}  // namespace starmoe
