#pragma once

// The seam between the device-independent code and a device.
//
// Callers check shapes and allocate outputs; kernels only compute. Unless a kernel says otherwise:
//  - views are contiguous, of any size including zero, and aligned only to their element;
//  - a view marked fp32 or int32 has that type, and the unmarked ones share one type, fp32 or bf16;
//  - arithmetic is in fp32, whatever the storage;
//  - outputs are written in full, are not read first, and do not overlap the inputs.
// A kernel with `used_rows`, int32 [1,1] or null for all, touches only that many of the first rows.
// Kernels take effect in the order of the calls, but may return before they do.

#include <cstdint>
#include <vector>

#include "engine/backend/formulas.h"
#include "engine/backend/view.h"

namespace starmoe {

enum class Transposed : bool { kNo, kYes };

// Whether a kernel replaces its output or adds to it.
enum class Write : bool { kReplace, kAdd };

// Consecutive runs of rows, one for each expert. Rows from offsets[count] on belong to none.
struct Groups {
  View offsets;  // int32 [1, count + 1], ascending from 0.

  // Empty until a back end that needs the offsets on the host copies them here. Every later
  // product of the layer, backward included, reuses that one read.
  std::vector<int32_t>* host_offsets = nullptr;

  int64_t count() const { return offsets.cols - 1; }
};

// Zeroes a share `rate`, in [0, 1), of some elements and divides the rest by 1 - rate. See RowKey.
struct DropoutMask {
  float rate = 0;
  View keys;  // fp32 [rows, 2]; may be null if the rate is 0.
};

class GemmKernels {
 public:
  virtual ~GemmKernels() = default;

  // c[M,N] = a[M,K] b[K,N], after transposing. Views may be strided. c has the inputs' type or is
  // fp32. Products of fp32 inputs are true fp32, never TF32.
  virtual void Gemm(View a, Transposed a_form, View b, Transposed b_form, View c, Write write) = 0;

  // For each group g: c[rows of g] = a[rows of g] b_g, after transposing b_g. `b` stacks the
  // matrices b_g by rows. Rows in no group are neither read nor written.
  virtual void GroupedGemm(View a, View b, Transposed b_form, const Groups& groups, View c) = 0;

  // For each group g: c_g[M,N] = a[rows of g, M]^T b[rows of g, N], zero for an empty group.
  // c is fp32 [count * M, N]. Rows in no group are not read.
  virtual void GroupedOuterProduct(View a, View b, const Groups& groups, View c, Write write) = 0;
};

// Causal attention with scale 1/sqrt(head_dim). The queries are the last `queries` of each
// sequence's `keys` positions. Query head h reads key and value head h / (heads / kv_heads).
struct AttentionShape {
  int64_t batch, queries, keys;
  int64_t heads, kv_heads, head_dim;
};

// Attention in both directions, with the same scale, within sequences that lie end to end.
struct PackedShape {
  View starts;      // int32 [1, batch + 1], from 0 to the number of rows T. No sequence is empty.
  int64_t longest;  // Of the sequences.
  int64_t heads, head_dim;

  int64_t batch() const { return starts.cols - 1; }
};

// Strided views, usually column ranges of one packed projection.
struct Qkv {
  View q;  // [batch * queries, heads * head_dim]
  View k;  // [batch * keys, kv_heads * head_dim]
  View v;  // Like k.
};

class AttentionKernels {
 public:
  virtual ~AttentionKernels() = default;

  // out is [batch * queries, heads * head_dim]; log_sum_exp, of the scaled scores, is
  // fp32 [batch * heads, queries].
  virtual void Attention(const AttentionShape& shape, const Qkv& in, View out,
                         View log_sum_exp) = 0;

  // Only for queries == keys.
  virtual void AttentionBackward(const AttentionShape& shape, const Qkv& in, View out,
                                 View log_sum_exp, View d_out, const Qkv& d_in) = 0;

  // q, k, v and out are [T, heads * head_dim], and log_sum_exp is fp32 [heads, T]. Dropout follows
  // the softmax: a query's weight for position j in head h is element j * heads + h of its row.
  virtual void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                               View out, View log_sum_exp) = 0;
  virtual void PackedAttentionBackward(const PackedShape& shape, const Qkv& in,
                                       const DropoutMask& dropout, View out, View log_sum_exp,
                                       View d_out, const Qkv& d_in) = 0;

  // Rotates, in place, dimensions i and i + head_dim/2 of every head of the strided
  // x[T, heads * head_dim]. Row t uses row t % S of the fp32 table[S, head_dim], which holds the
  // cosines and then the sines: (a, b) becomes (a cos - b sin, b cos + a sin). The transposed
  // rotation undoes it.
  virtual void Rope(View x, View table, Transposed form) = 0;
};

class NormKernels {
 public:
  virtual ~NormKernels() = default;

  // y[T,D] = x * inverse_rms * weight, with weight fp32 [1,D] and inverse_rms fp32 [T,1].
  virtual void RmsNorm(View x, View weight, float eps, View y, View inverse_rms) = 0;

  // sum = a + b, and the RmsNorm of that as it is stored, in one pass over memory.
  virtual void AddRmsNorm(View a, View b, View sum, View weight, float eps, View y,
                          View inverse_rms) = 0;

  // Always adds to d_weight, fp32 [1,D].
  virtual void RmsNormBackward(View x, View weight, View inverse_rms, View d_y, View d_x,
                               Write d_x_write, View d_weight) = 0;

  // y[T,D] = (x - mean) * inverse_deviation * weight + bias, with weight and bias fp32 [1,D]. Each
  // row of the fp32 moments[T,2] gets its mean and inverse deviation.
  virtual void LayerNorm(View x, View weight, View bias, float eps, View y, View moments) = 0;

  // Always adds to d_weight and d_bias, both fp32 [1,D].
  virtual void LayerNormBackward(View x, View weight, View moments, View d_y, View d_x,
                                 Write d_x_write, View d_weight, View d_bias) = 0;
};

// What a dropout mask takes at a time. Whole rows follow their element 0.
enum class DropUnit : bool { kElement, kRow };

// The layers of BERT and ViT that lie between their products.
class EncoderKernels {
 public:
  virtual ~EncoderKernels() = default;

  // In place, x[rows of g] += bias[g], with bias fp32 [groups, C]. `offsets` is as in Groups, or
  // null for one group of all the rows.
  virtual void AddBias(View x, View bias, View offsets) = 0;

  // sums[g] = the sum of x[rows of g], in a fixed order; zero for an empty group. sums is fp32.
  virtual void SumRows(View x, View offsets, View sums, Write write) = 0;

  // y = x * Phi(x), with the exact normal distribution function.
  virtual void Gelu(View x, View y, View used_rows) = 0;
  // d_x may be x or d_y.
  virtual void GeluBackward(View x, View d_y, View d_x, View used_rows) = 0;

  // y may be x. It is its own backward.
  virtual void Dropout(View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows) = 0;

  // Cuts square images, stacked as the int32 pixels[B * S, S], into squares of `patch`, which
  // divides S. y has a row for each, by image and then in reading order, as [3, patch, patch].
  virtual void ExtractPatches(View pixels, int64_t patch, const PixelScale& scale, View y) = 0;
};

enum class ReduceOp { kSum, kMax };

class ElementwiseKernels {
 public:
  virtual ~ElementwiseKernels() = default;

  // Views may be strided, and fp32 and bf16 may be mixed.
  virtual void Copy(View from, View to, Write write) = 0;

  // y = a + b. y may be a or b.
  virtual void Add(View a, View b, View y) = 0;

  // y[R,W] = silu(gate) * up, where each row of gate_up[R,2W] is gate and then up.
  virtual void SwiGlu(View gate_up, View y, View used_rows) = 0;

  // d_gate_up may be gate_up.
  virtual void SwiGluBackward(View gate_up, View d_y, View d_gate_up, View used_rows) = 0;

  // The rest are fp32 only. They serve routers, whose tensors are small.

  virtual void Fill(View y, float value) = 0;

  // y[t,c] = noise.At(sequence[t], position[t], c, y.cols). Both indices are int32 [1, y.rows].
  virtual void Draw(const Noise& noise, View sequence, View position, View y) = 0;

  virtual void Unary(UnaryOp op, View x, View y) = 0;

  // An input with one row or one column is repeated to the size of y. y may be an input.
  virtual void Binary(BinaryOp op, View a, View b, View y) = 0;

  // Reduces a non-empty x[R,C] to y[R,1], y[1,C] or y[1,1], in a fixed order.
  virtual void Reduce(ReduceOp op, View x, View y) = 0;

  // Over each row of x[R,C]; log_sum_exp is [R,1].
  virtual void Softmax(View x, View y, View log_sum_exp) = 0;

  // Keeps the diagonal and what lies below it.
  virtual void Tril(View x, View y) = 0;
};

// Selected (token, expert) pairs as rows, sorted by expert and then by token. All int32.
struct PlanViews {
  View offsets;       // [1, E + 1]: where each expert's rows start.
  View token_of_row;  // [1, R]; -1 from offsets[E] on.
  View row_of;        // [T, E]; -1 where the pair is not selected.
};

class RoutingKernels {
 public:
  virtual ~RoutingKernels() = default;

  // mask[T,E] is 1 at each row's first k scores by RanksBefore, else 0. Both fp32; 1 <= k <= E.
  virtual void TopK(View scores, int64_t k, View mask) = 0;

  // The same for each column, with 1 <= k <= T. Here k may be most of a large T.
  virtual void TopKOfColumns(View scores, int64_t k, View mask) = 0;

  // From the non-zero entries of the fp32 mask[T,E], of which there are at most R.
  virtual void BuildPlan(View mask, const PlanViews& plan) = 0;

  // y[i] = x[index[i]], or zero where index[i] is -1. index is int32 [1, y.rows].
  virtual void GatherRows(View x, View index, View y, View used_rows) = 0;

  // y[index[i]] += x[i], with y fp32. index is int32 [1, x.rows]; entries of -1 are skipped.
  virtual void ScatterAddRows(View x, View index, View y) = 0;

  // y[t] = sum over selected e, ascending, of weights[t,e] * x[row_of[t,e]]. weights is fp32 [T,E],
  // or null for ones.
  virtual void Combine(View x, View row_of, View weights, View y, Write write) = 0;

  // d_weights is fp32 [T,E], zero where not selected. Rows of d_x that no pair uses are left alone.
  // d_x may be x.
  virtual void CombineBackward(View x, View row_of, View weights, View d_y, View d_x,
                               View d_weights) = 0;
};

class LossKernels {
 public:
  virtual ~LossKernels() = default;

  // losses[t] = logsumexp(logits[t]) - logits[t, targets[t]], with targets int32 [1,T] and losses
  // fp32 [1,T]. Unless gradient_scale is 0, the logits are replaced by gradient_scale times the
  // loss's gradient. A target of -1 gives zero loss and zero gradient.
  virtual void CrossEntropy(View logits, View targets, float gradient_scale, View losses) = 0;
};

// Views here have one row, which may be longer than 2^31.
class OptimizerKernels {
 public:
  virtual ~OptimizerKernels() = default;

  // total[1,1] += the sum of x^2, in a fixed order. Both fp32.
  virtual void AddSquares(View x, View total) = 0;

  // All fp32 but `rounded`, which unless null receives the new weights in bf16. squares[1,1] is the
  // squared norm of the model's whole gradient. If it is not finite, nothing is written.
  virtual void AdamW(const AdamWStep& step, View squares, View gradient, View mean, View variance,
                     View weight, View rounded) = 0;
};

}  // namespace starmoe
