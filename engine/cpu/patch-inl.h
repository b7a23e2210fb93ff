// The innermost loop of our matmuls: a patch of the result, held in registers, sums the products of
// a strip of A with a panel of B.
#if defined(STARMOE_CPU_PATCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STARMOE_CPU_PATCH_INL_H
#undef STARMOE_CPU_PATCH_INL_H
#else
#define STARMOE_CPU_PATCH_INL_H
#endif

#include <cstring>

#include "engine/cpu/packed_matmul.h"
#include "engine/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace starmoe::cpu::HWY_NAMESPACE {

// A patch takes three quarters of the registers, of which AVX-512 has 32 and the others 16.
inline constexpr int64_t kRows = kStripRows;
inline constexpr int64_t kVectors = kLanes == 16 ? 4 : 2;
inline constexpr int64_t kColumns = kVectors * kLanes;

template <Instruction kInstruction>
using FormatOf = std::conditional_t<
    kInstruction == Instruction::kFma, Fp32Format,
    std::conditional_t<kInstruction == Instruction::kBf16Dot, Bf16Format, Int16Format>>;

// Whether this target has code for the instruction.
template <Instruction kInstruction>
inline constexpr bool kCompiled =
    kInstruction == Instruction::kFma || kInstruction == Instruction::kInt16Madd ||
    (HWY_ARCH_X86 && kLanes >= (kInstruction == Instruction::kBf16Dot ? 16 : 8));

// Adds the products of each lane's words to `sum`, whose bits are an int32's for int16. Highway has
// no target for these instructions, and left alone a compiler runs out of registers for vpmaddwd.
template <Instruction kInstruction>
HWY_INLINE void Accumulate(Vector a, Vector b, Vector& sum) {
  if constexpr (kInstruction == Instruction::kFma) {
    sum = hn::MulAdd(a, b, sum);
  } else {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    auto total = sum.raw;  // As an operand, a member would keep the whole patch in memory.
    if constexpr (kInstruction == Instruction::kBf16Dot) {
      asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(a.raw), "v"(b.raw));
    } else if constexpr (kInstruction == Instruction::kInt16Madd) {
      decltype(total) products;
      asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
          : "+v"(total), "=&v"(products)
          : "v"(a.raw), "v"(b.raw));
    } else if constexpr (kLanes == 16) {
      asm("vpdpwssd %2, %1, %0" : "+v"(total) : "v"(a.raw), "v"(b.raw));
    } else {
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(total) : "x"(a.raw), "x"(b.raw));
    }
    sum.raw = total;
#else
    const auto x = hn::BitCast(Integers(), a), y = hn::BitCast(Integers(), b);
    const auto low = [](auto v) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(v)); };
    const auto products =
        hn::Add(hn::Mul(low(x), low(y)), hn::Mul(hn::ShiftRight<16>(x), hn::ShiftRight<16>(y)));
    sum = hn::BitCast(Floats(), hn::Add(hn::BitCast(Integers(), sum), products));
#endif
  }
}

// Converts an int32 sum. GCC 12 spills sums that it sees as both types.
HWY_INLINE Vector AsFloats(Vector sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  auto total = sum.raw;
  asm("vcvtdq2ps %0, %0" : "+v"(total));
  return {total};
#else
  return hn::ConvertTo(Floats(), hn::BitCast(Integers(), sum));
#endif
}

// kRows rows of words.
struct Strip {
  const float* words;
  int64_t row_step, depth_step;
};

// kRows rows of kUsed vectors.
template <int64_t kUsed>
struct Patch {
  // Calls body(sum, row, column) for each vector. It is unrolled, to keep the sums in registers.
  template <typename Body>
  HWY_INLINE void ForEach(const Body& body) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kUsed; ++i) body(sums[i], i / kUsed, i % kUsed * kLanes);
  }

  HWY_INLINE void Clear() {
    ForEach([](Vector& sum, int64_t, int64_t) HWY_ATTR { sum = Splat(0); });
  }

  HWY_INLINE void AddFrom(const float* from, int64_t stride) {
    ForEach([=](Vector& sum, int64_t r, int64_t j)
                HWY_ATTR { sum = hn::Add(sum, LoadWhole(from + r * stride + j)); });
  }

  HWY_INLINE void StoreTo(float* to, int64_t stride) {
    ForEach([=](Vector& sum, int64_t r, int64_t j)
                HWY_ATTR { StoreWhole(sum, to + r * stride + j); });
  }
  HWY_INLINE void StoreTo(BF16* to, int64_t stride) {
    ForEach([=](Vector& sum, int64_t r, int64_t j)
                HWY_ATTR { Bf16Format::StoreAlong(sum, to + r * stride + j); });
  }

  // Takes `depth` words of each operand, and moves both past them. The panel is kColumns wide.
  template <Instruction kInstruction>
  HWY_INLINE void Add(Strip& a, const float*& panel, int64_t depth) {
    constexpr int64_t kWordsAhead = 16 * kLanes;  // How early the panel is fetched from L2.
#pragma GCC unroll 2
    for (; depth > 0; --depth, a.words += a.depth_step, panel += kColumns) {
      Vector b[kUsed];
#pragma GCC unroll 4
      for (int64_t v = 0; v < kUsed; ++v) {
        b[v] = LoadWhole(panel + v * kLanes);
        if (v * kLanes % kLine == 0) __builtin_prefetch(panel + kWordsAhead + v * kLanes);
      }
#pragma GCC unroll 8
      for (int64_t r = 0; r < kRows; ++r) {
        float word;
        std::memcpy(&word, a.words + r * a.row_step, sizeof(word));
        const Vector factor = Splat(word);
#pragma GCC unroll 4
        for (int64_t v = 0; v < kUsed; ++v)
          Accumulate<kInstruction>(factor, b[v], sums[r * kUsed + v]);
      }
    }
  }

  Vector sums[kRows * kUsed];
};

// Calls body<kUsed>() with the number of vectors that cover this many columns of a panel.
template <int64_t kMost = kVectors, typename Body>
HWY_INLINE void WithVectorsFor(int64_t columns, const Body& body) {
  if constexpr (kMost > 1) {
    if (columns <= (kMost - 1) * kLanes) return WithVectorsFor<kMost - 1>(columns, body);
  }
  body.template operator()<kMost>();
}

}  // namespace starmoe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
