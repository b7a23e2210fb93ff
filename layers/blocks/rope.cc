#include "layers/blocks/rope.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "engine/ops/attention.h"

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
           "Which rotary frequencies are slowed: all (linear), or the low ones (llama3).");
  const bool by_turns = type == Type::kLlama3;
  f.Add("factor", factor, "The divisor of those frequencies.")
      .Above(0)
      .ChangesLogits(type != Type::kNone);
  f.Add("original_context", original_context,
        "The tokens over which llama3 counts a frequency's turns.")
      .AtLeast(1)
      .ChangesLogits(by_turns);
  f.Add("low_turns", low_turns, "A frequency with fewer such turns is slowed in full.")
      .Above(0)
      .ChangesLogits(by_turns);
  f.Add("high_turns", high_turns, "A frequency with more such turns is left alone.")
      .ChangesLogits(by_turns);
  f.Require(high_turns > low_turns, "high_turns", "({}) must exceed low_turns ({})", high_turns,
            low_turns);
}

RopeRows::RopeRows(Device& device, int64_t head_dim, double theta, const RopeScaling& scaling)
    : device_(device), frequencies_(head_dim / 2) {
  for (size_t i = 0; i < frequencies_.size(); ++i) {
    const double plain =
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(frequencies_.size()));
    frequencies_[i] = std::lerp(plain / scaling.factor, plain, ShareKept(plain, scaling));
  }
}

Tensor RopeRows::Get(int64_t first, int64_t count) {
  if (!table_ || table_.rows() < first + count) {
    const auto positions = static_cast<int64_t>(std::bit_ceil<uint64_t>(first + count));
    table_ = RopeTable(device_, positions, frequencies_);
  }
  return table_.Slice(first * table_.cols(), {count, table_.cols()});
}

}  // namespace starmoe
