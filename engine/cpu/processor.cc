#include "engine/cpu/processor.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.hpp>

namespace starmoe::cpu {
namespace {

using Isa = dnnl::cpu_isa;

// Highway numbers AVX-512 and all that extend it up to HWY_AVX3.
constexpr int64_t kAvx512Targets = 2 * HWY_AVX3 - 1;

#ifdef __x86_64__
// Each instruction set's bits include those of the sets that it extends.
bool Supports(Isa isa) {
  static const auto present = static_cast<unsigned>(dnnl::get_effective_cpu_isa());
  return (present & static_cast<unsigned>(isa)) == static_cast<unsigned>(isa);
}

bool IsIntel() { return __builtin_cpu_is("intel"); }

// These have half as many ports for vpmaddwd as for FMA.
bool HasSlowMadd() {
  return __builtin_cpu_is("amdfam15h") || __builtin_cpu_is("amdfam17h") ||
         __builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell");
}
#else
bool Supports(Isa /*isa*/) { return false; }  // oneDNN reuses x86's numbers for other sets.
bool IsIntel() { return false; }
bool HasSlowMadd() { return true; }
#endif

int64_t WidestTarget() {
  static const int64_t widest = [] {
    int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
    if (!Supports(Isa::avx512_core)) targets &= ~kAvx512Targets;
    if (!Supports(Isa::avx2)) targets &= ~HWY_AVX2;
    targets |= HWY_STATIC_TARGET;
    hwy::GetChosenTarget().Update(targets);
    return targets & -targets;
  }();
  return widest;
}

}  // namespace

std::string LimitInstructionSets() { return hwy::TargetName(WidestTarget()); }

bool Has(Instruction instruction) {
  const int64_t target = WidestTarget();
  if (instruction == Instruction::kFma || instruction == Instruction::kInt16Madd) return true;
  const bool wide = (target & kAvx512Targets) != 0;
  if (instruction == Instruction::kBf16Dot) return wide && Supports(Isa::avx512_core_bf16);
  return wide ? Supports(Isa::avx512_core_vnni) : target == HWY_AVX2 && Supports(Isa::avx2_vnni);
}

bool PacksFast() { return Supports(Isa::avx2); }

bool HasAmx() { return Supports(Isa::avx512_core_amx); }

// Intel's AVX-512 bf16 instruction is slower than widening. Virtual machines often offer it alone.
bool HasFastBf16Dot() {
  static const bool has = Has(Instruction::kBf16Dot) && !IsIntel();
  return has;
}

// vpmaddwd gains only if its addition finds a spare port, which on Intel with AVX-512 it does not.
bool HasFastInt16() {
  if (Supports(Isa::avx512_core)) return Supports(Isa::avx512_core_vnni);
  return Supports(Isa::avx2) && !HasSlowMadd();
}

}  // namespace starmoe::cpu
