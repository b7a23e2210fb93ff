#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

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

  // Sequences that lie end to end, with no padding at all. S is then the longest one's length.
  // Each starts at position 0, or at its entry of `first_positions`.
  static Sequences Packed(Device& device, std::span<const int32_t> ids,
                          std::span<const int64_t> lengths,
                          std::span<const int64_t> first_positions = {});

  int64_t count() const { return count_; }
  int64_t rows_each() const { return rows_each_; }
  const Tensor& padded_ids() const { return padded_ids_; }  // int32 [B * S]
  const Tensor& ids() const { return ids_; }                // int32 [T]

  const Tensor& positions() const { return position_; }  // int32 [T]: within the sequence.
  // Where each packed sequence starts among the tokens, as int32 [B + 1]. Empty unless packed.
  const Tensor& starts() const { return starts_; }

  // Divides the padded sequences into documents. `positions` is [B * S], and has each row's
  // position in its document, counting from the sequence's start in a document that began before
  // it.
  void SetDocuments(std::vector<int32_t> positions);

  // int32 [B * S]: those positions. Without documents, each padded sequence is one.
  Tensor PositionsInDocuments() const;

  // The first keys, for AttentionTerms, of rows that see only their own document, and only `window`
  // positions unless that is 0. The result is empty if every row sees its sequence's start.
  Tensor FirstKeys(int64_t window) const;

  // Strip turns [B * S, D] into [T,D], and Pad turns it back with zeros for the padding.
  Tensor Strip(const Tensor& rows) const;
  Tensor Pad(const Tensor& tokens) const;

  // Gives each token the sum of the fp32 x[T,C] over its sequence.
  Tensor SumWithinEach(const Tensor& x) const;

  // Draws fp32 [T, cols] of noise, a row for each token.
  Tensor Draw(const Noise& noise, int64_t cols) const;

  // This is Draw, except that a sequence's tokens all get its first one's draws.
  Tensor DrawForEach(const Noise& noise, int64_t cols) const;

 private:
  Sequences(int64_t count, int64_t rows_each) : count_(count), rows_each_(rows_each) {}

  Tensor DrawAt(const Noise& noise, const Tensor& positions, int64_t cols) const;

  int64_t count_, rows_each_;
  Tensor padded_ids_, starts_;
  Tensor ids_, sequence_, position_;    // These have an entry for each token.
  Tensor row_of_token_, token_of_row_;  // Empty without padding.

  // Copies share this, so each of its tensors goes to the device once in a pass.
  struct Bounds {
    std::vector<int32_t> positions;  // Empty without documents.
    Tensor on_device;
    std::map<int64_t, Tensor> first_keys;  // By window.
  };
  std::shared_ptr<Bounds> bounds_ = std::make_shared<Bounds>();
};

// Padded sequences that each repeat the first `shared` tokens of the one before, but not all of its
// own. Causal layers give such tokens the same states, so U distinct tokens stand for all. No
// gradients.
class SharedPrefixes {
 public:
  SharedPrefixes(Device& device, std::span<const int32_t> padded_ids, int64_t rows_each,
                 std::span<const int64_t> lengths, std::span<const int64_t> shared);

  const Sequences& whole() const { return whole_; }
  const Sequences& distinct() const { return distinct_; }  // Packed.

  // Unfold turns [U,D] into the whole sequences' [B * S, D], and Fold turns it back.
  Tensor Unfold(const Tensor& tokens) const;
  Tensor Fold(const Tensor& rows) const;

 private:
  Sequences whole_, distinct_;
  Tensor token_of_row_, row_of_token_;
};

// y[i] = x[rows[i]], or zero where that is -1. No row may be taken twice.
Tensor TakeRows(const Tensor& x, std::span<const int32_t> rows);

}  // namespace starmoe
