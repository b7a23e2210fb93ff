#include "layers/blocks/rope.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "engine/ops/attention.h"

namespace starmoe {
namespace {

// YaRN's ramp is straight in the pair's index, between the pairs that make these turns.
double ShareKeptByYarn(const RopeConfig& rope, int64_t pair, int64_t dims) {
  const RopeScaling& s = rope.scaling;
  const auto pair_with = [&](double turns) {
    return static_cast<double>(dims) *
           std::log(static_cast<double>(s.original_context) / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope.theta));
  };
  const double fast = pair_with(s.beta_fast), slow = pair_with(s.beta_slow);
  const double low = std::max(s.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(s.truncate ? std::ceil(slow) : slow, static_cast<double>(dims - 1));
  return 1 - std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0,
                        1.0);
}

// How much of its own speed a frequency keeps, from 0 to 1.
double ShareKept(const RopeConfig& rope, double frequency, int64_t pair, int64_t dims) {
  const RopeScaling& s = rope.scaling;
  if (s.type == RopeScaling::Type::kYarn) return ShareKeptByYarn(rope, pair, dims);
  if (s.type != RopeScaling::Type::kLlama3) return s.type == RopeScaling::Type::kNone ? 1 : 0;
  const double turns = frequency * static_cast<double>(s.original_context) / (2 * std::numbers::pi);
  return std::clamp((turns - s.low_turns) / (s.high_turns - s.low_turns), 0.0, 1.0);
}

double YarnGain(const RopeScaling& s, double strength) {
  return s.type == RopeScaling::Type::kYarn && s.factor > 1
             ? 1 + 0.1 * strength * std::log(s.factor)
             : 1;
}

}  // namespace

void RopeScaling::Describe(Fields& f) {
  f.Choice("type", type, {"none", "linear", "llama3", "yarn"},
           "Which rotary frequencies are slowed: all (linear), or the low ones.");
  const bool is_llama3 = type == Type::kLlama3, is_yarn = type == Type::kYarn;
  f.Add("factor", factor, "The divisor of those frequencies.")
      .Above(0)
      .ChangesLogits(type != Type::kNone);
  f.Add("original_context", original_context,
        "The tokens over which llama3 and yarn count a frequency's turns.")
      .AtLeast(1)
      .ChangesLogits(is_llama3 || is_yarn);
  f.Add("low_turns", low_turns, "llama3 slows a frequency with fewer such turns in full.")
      .Above(0)
      .ChangesLogits(is_llama3);
  f.Add("high_turns", high_turns, "llama3 leaves a frequency with more such turns alone.")
      .ChangesLogits(is_llama3);
  f.Require(high_turns > low_turns, "high_turns", "({}) must exceed low_turns ({})", high_turns,
            low_turns);
  f.Add("beta_slow", beta_slow, "yarn's low_turns.").Above(0).ChangesLogits(is_yarn);
  f.Add("beta_fast", beta_fast, "yarn's high_turns.").Above(0).ChangesLogits(is_yarn);
  f.Add("truncate", truncate, "Round the ends of yarn's ramp outwards to whole pairs.")
      .ChangesLogits(is_yarn);
  f.Add("attention_factor", attention_factor,
        "yarn's factor on the cosines and sines. With m(a) = 1 + 0.1 a ln(factor), 0 stands for "
        "m(mscale) / m(mscale_all_dim), or for m(1) if either is 0.")
      .AtLeast(0)
      .ChangesLogits(is_yarn);
  f.Add("mscale", mscale, "See attention_factor.").AtLeast(0).ChangesLogits(is_yarn);
  f.Add("mscale_all_dim", mscale_all_dim,
        "Latent attention also multiplies its scores by the square of m of this.")
      .AtLeast(0)
      .ChangesLogits(is_yarn);
}

double RopeScaling::Magnitude() const {
  if (type == Type::kYarn && attention_factor > 0) return attention_factor;
  return mscale > 0 && mscale_all_dim > 0
             ? YarnGain(*this, mscale) / YarnGain(*this, mscale_all_dim)
             : YarnGain(*this, 1);
}

double RopeScaling::ScoreFactor() const { return std::pow(YarnGain(*this, mscale_all_dim), 2); }

void RopeConfig::Describe(Fields& f) {
  f.Add("rope_theta", theta, "The base of the rotary frequencies.").Above(0);
  f.Add("rope_fraction", fraction,
        "The share of a head's dimensions, from the first, that rotary positions turn.")
      .Between(0, 1);
  f.Add("rope_adjacent", adjacent,
        "Pair neighbouring dimensions for rotation, in place of the two halves.");
  f.Section("rope_scaling", scaling);
  f.Require(theta > 1 || scaling.type != RopeScaling::Type::kYarn, "rope_theta",
            "must be above 1 for yarn");
}

std::vector<double> RopeConfig::Frequencies(int64_t dims) const {
  std::vector<double> frequencies(dims / 2);
  for (int64_t i = 0; i < dims / 2; ++i) {
    const double plain =
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(frequencies.size()));
    frequencies[i] = std::lerp(plain / scaling.factor, plain, ShareKept(*this, plain, i, dims));
  }
  return frequencies;
}

Tensor RopeTables::Rows(const std::vector<double>& frequencies, int64_t first, int64_t count) {
  Tensor& table = tables_[frequencies];
  if (!table || table.rows() < first + count) {
    const auto positions = static_cast<int64_t>(std::bit_ceil<uint64_t>(first + count));
    table = RopeTable(device_, positions, frequencies, magnitude_);
  }
  return table.Slice(first * table.cols(), {count, table.cols()});
}

}  // namespace starmoe
