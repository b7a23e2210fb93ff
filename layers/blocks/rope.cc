#include "layers/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace starmoe {
namespace {

// How much of its own speed a frequency keeps, from 0 to 1.
double ShareKept(double frequency, const RopeScaling& s) {
  if (s.type != RopeScaling::Type::kLlama3) return s.type == RopeScaling::Type::kNone ? 1 : 0;
  const double turns = frequency * static_cast<double>(s.original_context) / (2 * std::numbers::pi);
  return std::clamp((turns - s.low_turns) / (s.high_turns - s.low_turns), 0.0, 1.0);
}

}  // namespace

void RopeScaling::Describe(Fields& f) {
  f.Choice("type", type, {"none", "linear", "llama3"},
           "Slows every rotary frequency (linear), or the low ones (llama3).");
  f.Add("factor", factor, "What those frequencies are divided by.").Above(0);
  f.Add("original_context", original_context, "llama3 counts turns in so many tokens.").AtLeast(1);
  f.Add("low_turns", low_turns, "A frequency with fewer such turns is slowed in full.").Above(0);
  f.Add("high_turns", high_turns, "One with more is left alone.");
  f.Require(high_turns > low_turns, "high_turns", "({}) must exceed low_turns ({})", high_turns,
            low_turns);
}

std::vector<double> RopeFrequencies(int64_t head_dim, double theta, const RopeScaling& scaling) {
  std::vector<double> frequencies(head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double plain =
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(frequencies.size()));
    frequencies[i] = std::lerp(plain / scaling.factor, plain, ShareKept(plain, scaling));
  }
  return frequencies;
}

}  // namespace starmoe
