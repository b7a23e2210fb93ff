#pragma once

// What this processor multiplies fast. ONEDNN_MAX_CPU_ISA lowers every answer.

#include <string>

namespace starmoe::cpu {

// The instructions with which PackedMatMul sums products.
enum class Instruction {
  kFma,        // fp32.
  kBf16Dot,    // Pairs of bf16, by vdpbf16ps.
  kInt16Madd,  // Pairs of int16, by vpmaddwd and an addition, or by their like off x86.
  kInt16Dot,   // Pairs of int16, by VNNI's vpdpwssd.
};

// Keeps our vector code to the instruction sets that oneDNN uses, and names the widest.
std::string LimitInstructionSets();

// Whether PackedMatMul can use the instruction here.
bool Has(Instruction instruction);

// Whether PackedMatMul is tuned for this processor, as it is for AVX2 and AVX-512.
bool PacksFast();

// Whether each multiplies faster than fp32. These go by the processor's features and not by a
// timing, since a run must repeat.
bool HasAmx();
bool HasFastBf16Dot();
bool HasFastInt16();

}  // namespace starmoe::cpu
