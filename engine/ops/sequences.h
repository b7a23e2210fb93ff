#pragma once

#include <cstdint>
#include <span>

#include "engine/backend/formulas.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// The B sequences of a pass. Each takes S rows, of which the first are tokens and the rest padding.
// There are T tokens in all.
class Sequences {
 public:
  // `padded_ids` has B * S entries. Without `lengths`, which are at least 1, there is no padding.
  Sequences(Device& device, std::span<const int32_t> padded_ids, int64_t rows_each,
            std::span<const int64_t> lengths = {});

  int64_t count() const { return padded_ids_.size() / rows_each_; }
  int64_t rows_each() const { return rows_each_; }
  const Tensor& padded_ids() const { return padded_ids_; }  // int32 [B * S]
  const Tensor& ids() const { return ids_; }                // int32 [T]

  // From [B * S, D] to [T,D], and back with zeros for the padding.
  Tensor Strip(const Tensor& rows) const;
  Tensor Pad(const Tensor& tokens) const;

  // Gives each token the sum of the fp32 x[T,C] over its sequence. No gradient.
  Tensor SumWithinEach(const Tensor& x) const;

  // fp32 [T, cols]
  Tensor Draw(const Noise& noise, int64_t cols) const;

 private:
  int64_t rows_each_;
  Tensor padded_ids_;
  Tensor ids_, sequence_, position_;    // Of each token.
  Tensor row_of_token_, token_of_row_;  // Empty without padding.
};

}  // namespace starmoe
