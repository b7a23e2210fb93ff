// Causal attention over sequences of one length.

#include "engine/cuda/attention.h"
#include "engine/cuda/tiled_attention.cuh"

namespace starmoe::cuda {
namespace {

using tiled_attention::Place;
using tiled_attention::Span;

struct KeepAll {
  __device__ float operator()(int, int, float value) const { return value; }
};

// The queries are the last positions of the keys, and in the backward pass all of them.
struct CausalPattern {
  int longest_queries, longest_keys, heads;
  const int32_t* first_keys;  // May be null.

  __device__ Span Queries(int sequence) const {
    return {sequence, longest_queries, int64_t{sequence} * longest_queries};
  }
  __device__ Span Keys(int sequence) const {
    return {sequence, longest_keys, int64_t{sequence} * longest_keys};
  }
  __device__ int KeysSeenBy(Place queries, int row) const {
    return longest_keys - longest_queries + queries.first + row + 1;
  }
  __device__ int FirstKeySeenBy(Place queries, int row) const {
    return first_keys != nullptr ? first_keys[queries.row() + Min(row, queries.remaining() - 1)]
                                 : 0;
  }
  __device__ int FirstQuerySeeing(Place keys) const { return keys.first; }
  __device__ int64_t LogSumExpAt(Place queries) const {
    const int64_t head_of_batch = int64_t{queries.span.sequence} * heads + queries.head;
    return head_of_batch * longest_queries + queries.first;
  }
  template <Transposed>
  __device__ KeepAll DropoutOf(Place, Place) const {
    return {};
  }
};

}  // namespace

void PlainAttention(Device& device, const AttentionCall& call) {
  if (!call.causal()) return PackedAttention(device, {}, call);
  const CausalPattern pattern = {
      static_cast<int>(call.shape.queries), static_cast<int>(call.shape.keys),
      static_cast<int>(call.shape.heads), call.shape.first_keys.Row<int32_t>()};
  tiled_attention::Run(device, pattern, call);
}

}  // namespace starmoe::cuda
