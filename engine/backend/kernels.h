#pragma once

// The seam between the device-independent code and a device: the types that kernels take, and an
// interface for each set of kernels in kernel_list.h.

#include <cmath>
#include <cstdint>
#include <vector>

#include "engine/backend/formulas.h"
#include "engine/backend/view.h"

namespace starmoe {

enum class Transposed : bool { kNo, kYes };

// Whether a kernel replaces its output or adds to it.
enum class Write : bool { kReplace, kAdd };

// Whether a matmul's operands have the mix of types that only GateGemm takes.
inline bool IsGateGemm(View a, View b, View c) {
  return a.dtype != b.dtype || (a.dtype == DType::kF32 && c.dtype != DType::kF32);
}

// Consecutive runs of rows, one for each expert. Rows from offsets[count] on belong to none.
struct Groups {
  View offsets;  // int32 [1, count + 1], ascending from 0.

  // This is empty until a back end that needs the offsets on the host copies them here. Every later
  // matmul of the layer, backward included, reuses that one read.
  std::vector<int32_t>* host_offsets = nullptr;

  int64_t count() const { return offsets.cols - 1; }
};

// Zeroes a share `rate`, in [0, 1), of some elements and divides the rest by 1 - rate. See RowKey.
struct DropoutMask {
  float rate = 0;
  View keys;  // fp32 [rows, 2]; may be null if the rate is 0.
};

// What follows a matmul in an encoder. Each part may be null.
struct Epilogue {
  View bias;     // fp32 [groups, C].
  View offsets;  // As in Groups; null for one group of all the rows. Rows in none are left alone.
  DropoutMask dropout;

  View used_rows() const { return offsets ? offsets.Columns(offsets.cols - 1, 1) : View(); }
};

// Where dropout comes, relative to an activation.
enum class DropPlace : bool { kBefore, kAfter };

// Causal attention. The queries are the last `queries` of each sequence's `keys` positions. Query
// head h reads key and value head h / (heads / kv_heads).
struct AttentionShape {
  int64_t batch, queries, keys;
  int64_t heads, kv_heads, head_dim;
  // The shape is unlikely to come again, so no kernel is worth compiling for it.
  bool is_one_off = false;
  int64_t value_dim = head_dim;
  float scale = 1 / std::sqrt(static_cast<float>(head_dim));  // The factor on the scores; above 0.

  // int32 [1, batch * queries]: the position of the first key that each query sees, which is at
  // most its own and never falls within a sequence. Null means 0. Sliding windows and document
  // masks are both this.
  View first_keys = {};

  // fp32 [1, heads]: one more score in each softmax, which has no value. May be null.
  View sinks = {};
};

// Attention in both directions, with scale 1/sqrt(head_dim), within sequences that lie end to end.
struct PackedShape {
  View starts;      // int32 [1, batch + 1], from 0 to the number of rows T. No sequence is empty.
  int64_t longest;  // The length of the longest sequence.
  int64_t heads, head_dim;

  int64_t batch() const { return starts.cols - 1; }
};

// Strided views, usually column ranges of one packed projection.
struct Qkv {
  View q;  // [batch * queries, heads * head_dim]
  View k;  // [batch * keys, kv_heads * head_dim]
  View v;  // [batch * keys, kv_heads * value_dim]
};

// Which of a head's dimensions a rotary table of width R turns: the R from `first` on. Pair i is
// i and i + R/2 of those, or if adjacent, 2i and 2i + 1.
struct RotaryPairs {
  int64_t first = 0;
  bool adjacent = false;
};

// The gated delta rule, for `batch` sequences of one length. Each value head has a state
// S[key_dim, value_dim], and reads key head h / (value_heads / key_heads). For each token:
//   S = exp(log_decay) S;  error = v - S^T k;  S = S + rate k error^T;  out = S^T q
struct DeltaRuleShape {
  static constexpr int64_t kMostDim = 256;  // The limit on key_dim and value_dim.

  int64_t batch, length;
  int64_t key_heads, value_heads, key_dim, value_dim;
  View positions;  // int32 [1, batch * length]. Where it is 0, S starts again from zero.
};

struct DeltaRuleInputs {
  Qkv qkv;               // Strided. q and k have the key heads, and v the value heads.
  View rate, log_decay;  // [batch * length, value_heads]
};

// Whether dropout decides for each element, or for a whole row by the mask's element 0.
enum class DropUnit : bool { kElement, kRow };

struct TopKRule {
  int64_t k;  // 0 if the mask is given.
  bool normalized;
  float sum_scale;
};

enum class ReduceOp { kSum, kMax };

// The way that a running sum takes through a matrix.
struct Scan {
  int axis;  // 0 runs down each column, and 1 along each row.
  bool reversed;
};

// Selected (token, expert) pairs as rows, sorted by expert and then by token. All int32.
struct PlanViews {
  View offsets;       // [1, E + 1]: where each expert's rows start.
  View token_of_row;  // [1, R]; -1 from offsets[E] on.
  View row_of;        // [T, E]; -1 where the pair is not selected.
};

struct KernelSet {
  virtual ~KernelSet() = default;
};

#define STARMOE_KERNEL_SET(Set) struct Set : KernelSet
#define STARMOE_KERNEL(Name, parameters, arguments, cost) virtual void Name parameters = 0
#include "engine/backend/kernel_list.h"

}  // namespace starmoe
