#pragma once

#include <optional>
#include <string_view>

#include "engine/backend/kernels.h"
#include "engine/ops/sequences.h"

namespace starmoe {

// One use of dropout. By default it drops nothing.
struct Dropout {
  float rate = 0;
  Tensor keys;  // fp32 [rows, 2]: all that the mask depends on.
  DropUnit unit = DropUnit::kElement;

  DropoutMask mask() const { return {rate, ViewOrNull(keys)}; }
};

// Works in place when given the only handle. See SwiGlu for `used_rows`.
Tensor Drop(Tensor x, const Dropout& dropout, const Tensor& used_rows = {});

// The dropouts of one pass. A token's masks follow from their names and its place in the run, so
// they are the same under recompute, after a resume, and however a step is divided.
class Dropouts {
 public:
  Dropouts() = default;  // Drops nothing, as in evaluation.
  Dropouts(uint64_t seed, int64_t first_sample) : seed_(seed), first_sample_(first_sample) {}

  Dropout OfElements(std::string_view name, double rate, const Sequences& sequences) const;
  // Drop-path: a sequence is dropped whole.
  Dropout OfSequences(std::string_view name, double rate, const Sequences& sequences) const;

 private:
  Noise NoiseNamed(std::string_view name) const;

  uint64_t seed_ = 0;
  std::optional<int64_t> first_sample_;
};

}  // namespace starmoe
