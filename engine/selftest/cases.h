#pragma once

#include <fmt/format.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/selftest/selftest.h"
#include "engine/selftest/trial.h"

namespace starmoe::selftest {

constexpr DType kF32 = DType::kF32, kI32 = DType::kI32;

// Flags that say in which forms a case is listed.
constexpr unsigned FlagOf(Precision precision) { return 1U << static_cast<int>(precision); }
constexpr unsigned kFp32 = FlagOf(Precision::kFp32), kBf16 = FlagOf(Precision::kBf16);
constexpr unsigned kBothTypes = kFp32 | kBf16,
                   kEveryPrecision = kBothTypes | FlagOf(Precision::kInt16);
constexpr unsigned kUnaligned = 8;  // Listed a second time, as KernelCase::unaligned.
constexpr unsigned kLarge = 16;

struct Cases {
  void Add(const std::string& name, unsigned variants, const std::function<void(Trial&)>& call);

  std::string family;  // The cases that are added next belong to it.
  std::vector<KernelCase> list;
};

// A shape to try, and any flags beyond the kernel's types.
struct Extent {
  int64_t rows, cols;
  unsigned variants = 0;

  std::string Named(std::string_view kernel) const {
    return fmt::format("{}_{}x{}", kernel, rows, cols);
  }
};

inline const char* Suffix(Write write) { return write == Write::kAdd ? "_add" : ""; }
inline char Letter(Transposed form) { return form == Transposed::kYes ? 'T' : 'N'; }

void AddGemmCases(Cases& cases);
void AddGroupedGemmCases(Cases& cases);
void AddAttentionCases(Cases& cases);
void AddRecurrenceCases(Cases& cases);
void AddElementwiseCases(Cases& cases);
void AddEncoderCases(Cases& cases);
void AddRoutingCases(Cases& cases);
void AddGateCases(Cases& cases);
void AddNormCases(Cases& cases);
void AddLossCases(Cases& cases);
void AddOptimizerCases(Cases& cases);

}  // namespace starmoe::selftest
