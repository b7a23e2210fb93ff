// Every kernel and its contract, as STARMOE_KERNEL(name, (parameters), (their names), cost). The
// cost, which the profile reports, is a call of one of the functions at the top of watched.cc.
// There is no include guard: kernels.h, dry_run.cc and watched.cc each define the two macros and
// include this list, to make the pure virtual interfaces, the dry run and the watcher.
//
// Callers check shapes and allocate outputs; kernels only compute. Unless a kernel says otherwise:
//  - views are contiguous, of any size including zero, and aligned only to their element;
//  - a view marked fp32 or int32 has that type, and the unmarked ones share one type, fp32 or bf16;
//  - arithmetic is in fp32, whatever the storage;
//  - outputs are written in full, are not read first, and do not overlap the inputs.
// A kernel with `used_rows`, int32 [1,1] or null for all, touches only that many of the first rows.
// Kernels take effect in the order of the calls, but may return before they do.

STARMOE_KERNEL_SET(GemmKernels) {
  // c[M,N] = a[M,K] b[K,N], after transposing. Views may be strided. c has the inputs' type or is
  // fp32. Matmuls of fp32 inputs are true fp32, never TF32, unless the set is for Products::kInt16.
  STARMOE_KERNEL(Gemm, (View a, Transposed a_form, View b, Transposed b_form, View c, Write write),
                 (a, a_form, b, b_form, c, write), MatMulCost(a, a_form, b_form, c));

  // c[rows of g] = a[rows of g] b_g for each group g, after transposing b_g. `b` stacks the
  // matrices b_g by rows. Rows in no group are neither read nor written.
  STARMOE_KERNEL(GroupedGemm, (View a, View b, Transposed b_form, const Groups& groups, View c),
                 (a, b, b_form, groups, c),
                 InGroups(MatMulCost(a, Transposed::kNo, b_form, c), a, groups));

  // c_g[M,N] = a[rows of g, M]^T b[rows of g, N] for each group g, and zero for an empty one.
  // c is fp32 [count * M, N]. Rows in no group are not read.
  STARMOE_KERNEL(
      GroupedOuterProduct, (View a, View b, const Groups& groups, View c, Write write),
      (a, b, groups, c, write),
      InGroups(MatMulCost(a, Transposed::kYes, Transposed::kNo, c.Rows(0, a.cols)), a, groups));
};

STARMOE_KERNEL_SET(AttentionKernels) {
  // out is [batch * queries, heads * value_dim]; log_sum_exp, of the scaled scores and the sink, is
  // fp32 [batch * heads, queries].
  STARMOE_KERNEL(Attention,
                 (const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp),
                 (shape, in, out, log_sum_exp), CausalAttentionCost(2, shape, in));

  // The shape must have queries == keys.
  STARMOE_KERNEL(AttentionBackward,
                 (const AttentionShape& shape, const Qkv& in, View out, View log_sum_exp,
                  View d_out, const Qkv& d_in),
                 (shape, in, out, log_sum_exp, d_out, d_in), CausalAttentionCost(4, shape, in));

  // q, k, v and out are [T, heads * head_dim]. log_sum_exp is fp32 [1, T * heads], and has each
  // sequence's [heads, length] in turn. Dropout follows the softmax: a query's weight for position
  // j in head h is element j * heads + h of its row.
  STARMOE_KERNEL(PackedAttention,
                 (const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                  View log_sum_exp),
                 (shape, in, dropout, out, log_sum_exp), PackedAttentionCost(2, shape, in));
  STARMOE_KERNEL(PackedAttentionBackward,
                 (const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                  View log_sum_exp, View d_out, const Qkv& d_in),
                 (shape, in, dropout, out, log_sum_exp, d_out, d_in),
                 PackedAttentionCost(4, shape, in));

  // Rotates, in place, pairs of dimensions in every head of the strided x[T, heads * head_dim]. Row
  // t uses row t % S of the fp32 table[S,R], which holds the cosines and then the sines: (a, b)
  // becomes (a cos - b sin, b cos + a sin). The transposed rotation is its backward pass.
  STARMOE_KERNEL(Rope, (View x, int64_t head_dim, RotaryPairs pairs, View table, Transposed form),
                 (x, head_dim, pairs, table, form), MemoryCost({x, x}));
};

// The mixers that carry a state along a sequence. Unmarked views are fp32 here.
STARMOE_KERNEL_SET(RecurrenceKernels) {
  // y[t,c] = the sum over lags j < W of weight[c, W - 1 - j] * x[t - j, c], but only of those up to
  // positions[t]. That is int32 [1,T], and is 0 or one more than the entry before, and 0 at first.
  STARMOE_KERNEL(Convolution, (View x, View weight, View positions, View y),
                 (x, weight, positions, y), MemoryCost({x, y}));

  // Always adds to d_weight.
  STARMOE_KERNEL(ConvolutionBackward,
                 (View x, View weight, View positions, View d_y, View d_x, View d_weight),
                 (x, weight, positions, d_y, d_x, d_weight), MemoryCost({x, d_y, d_x}));

  // out and errors are [batch * length, value_heads * value_dim]. state, which is
  // [batch * value_heads * key_dim, value_dim], has the first S and gets the last; null is zero.
  STARMOE_KERNEL(
      DeltaRule,
      (const DeltaRuleShape& shape, const DeltaRuleInputs& in, View state, View out, View errors),
      (shape, in, state, out, errors), DeltaRuleCost(1, shape));

  // This is for a null state.
  STARMOE_KERNEL(DeltaRuleBackward,
                 (const DeltaRuleShape& shape, const DeltaRuleInputs& in, View out, View errors,
                  View d_out, const DeltaRuleInputs& d_in),
                 (shape, in, out, errors, d_out, d_in), DeltaRuleCost(2, shape));
};

STARMOE_KERNEL_SET(NormKernels) {
  // y[T,D] = x * inverse_rms * weight, with weight fp32 [1,D] and inverse_rms fp32 [T,1].
  STARMOE_KERNEL(RmsNorm, (View x, View weight, float eps, View y, View inverse_rms),
                 (x, weight, eps, y, inverse_rms), MemoryCost({x, y}));

  // sum = a + b, and the RmsNorm of that as it is stored, in one pass over memory.
  STARMOE_KERNEL(AddRmsNorm,
                 (View a, View b, View sum, View weight, float eps, View y, View inverse_rms),
                 (a, b, sum, weight, eps, y, inverse_rms), MemoryCost({a, b, sum, y}));

  // Always adds to d_weight, fp32 [1,D].
  STARMOE_KERNEL(
      RmsNormBackward,
      (View x, View weight, View inverse_rms, View d_y, View d_x, Write d_x_write, View d_weight),
      (x, weight, inverse_rms, d_y, d_x, d_x_write, d_weight), MemoryCost({x, d_y, d_x}));

  // y[T,D] = (x - mean) * inverse_deviation * weight + bias, with weight and bias fp32 [1,D]. Each
  // row of the fp32 moments[T,2] gets its mean and inverse deviation.
  STARMOE_KERNEL(LayerNorm, (View x, View weight, View bias, float eps, View y, View moments),
                 (x, weight, bias, eps, y, moments), MemoryCost({x, y}));

  // Always adds to d_weight and d_bias, both fp32 [1,D].
  STARMOE_KERNEL(LayerNormBackward,
                 (View x, View weight, View moments, View d_y, View d_x, Write d_x_write,
                  View d_weight, View d_bias),
                 (x, weight, moments, d_y, d_x, d_x_write, d_weight, d_bias),
                 MemoryCost({x, d_y, d_x}));
};

// The layers of BERT and ViT that lie between their matmuls.
STARMOE_KERNEL_SET(EncoderKernels) {
  // In place, x = dropout(x + bias) + residual. The residual may be null.
  STARMOE_KERNEL(AddBias, (View x, const Epilogue& epilogue, View residual),
                 (x, epilogue, residual), MemoryCost({x, x, residual}, epilogue.used_rows()));

  // sums[g] = the sum of x[rows of g], in a fixed order; zero for an empty group. sums is fp32, and
  // `offsets` is as in Epilogue.
  STARMOE_KERNEL(SumRows, (View x, View offsets, View sums, Write write), (x, offsets, sums, write),
                 MemoryCost({x}));

  // y = gelu(x + bias), with dropout in the given place. gelu(z) = z * Phi(z), with the exact
  // normal distribution function.
  STARMOE_KERNEL(Gelu, (View x, const Epilogue& epilogue, DropPlace place, View y),
                 (x, epilogue, place, y), MemoryCost({x, y}, epilogue.used_rows()));
  // d_x may be x or d_y.
  STARMOE_KERNEL(GeluBackward,
                 (View x, const Epilogue& epilogue, DropPlace place, View d_y, View d_x),
                 (x, epilogue, place, d_y, d_x), MemoryCost({x, d_y, d_x}, epilogue.used_rows()));

  // y may be x. Dropout is its own backward pass.
  STARMOE_KERNEL(Dropout, (View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows),
                 (x, mask, unit, y, used_rows), MemoryCost({x, y}, used_rows));

  // Cuts square images, stacked as the int32 pixels[B * S, S], into squares of `patch`, which
  // divides S. y has a row for each, by image and then in reading order, as [3, patch, patch].
  STARMOE_KERNEL(ExtractPatches, (View pixels, int64_t patch, const PixelScale& scale, View y),
                 (pixels, patch, scale, y), MemoryCost({y, pixels}));
};

STARMOE_KERNEL_SET(ElementwiseKernels) {
  // Views may be strided, and fp32 and bf16 may be mixed.
  STARMOE_KERNEL(Copy, (View from, View to, Write write), (from, to, write),
                 MemoryCost({from, to}));

  // y = a + b. y may be a or b.
  STARMOE_KERNEL(Add, (View a, View b, View y), (a, b, y), MemoryCost({a, b, y}));

  // y[R,W] follows the Glu's formula, where each row of gate_up[R,2W] is gate and then up.
  STARMOE_KERNEL(GatedUnit, (const Glu& glu, View gate_up, View y, View used_rows),
                 (glu, gate_up, y, used_rows), MemoryCost({gate_up, y}, used_rows));

  // d_gate_up may be gate_up. A value at the limit passes its gradient on.
  STARMOE_KERNEL(
      GatedUnitBackward, (const Glu& glu, View gate_up, View d_y, View d_gate_up, View used_rows),
      (glu, gate_up, d_y, d_gate_up, used_rows), MemoryCost({gate_up, d_y, d_gate_up}, used_rows));

  // The rest are fp32 only. They serve routers, whose tensors are small.

  STARMOE_KERNEL(Fill, (View y, float value), (y, value), MemoryCost({y}));

  // y[t,c] = noise.At(sequence[t], position[t], c, y.cols). Both indices are int32 [1, y.rows].
  STARMOE_KERNEL(Draw, (const Noise& noise, View sequence, View position, View y),
                 (noise, sequence, position, y), MemoryCost({y}));

  STARMOE_KERNEL(Unary, (UnaryOp op, View x, View y), (op, x, y), MemoryCost({x, y}));

  // An input with one row or one column is repeated to the size of y. y may be an input.
  STARMOE_KERNEL(Binary, (BinaryOp op, View a, View b, View y), (op, a, b, y),
                 MemoryCost({y, a, b}));

  // Reduces a non-empty x[R,C] to y[R,1], y[1,C] or y[1,1], in a fixed order.
  STARMOE_KERNEL(Reduce, (ReduceOp op, View x, View y), (op, x, y), MemoryCost({x, y}));

  // y is the softmax of each row of x[R,C]; log_sum_exp is [R,1].
  STARMOE_KERNEL(Softmax, (View x, View y, View log_sum_exp), (x, y, log_sum_exp),
                 MemoryCost({x, y}));

  // Each element of y is the sum of x's up to and including it.
  STARMOE_KERNEL(CumulativeSum, (Scan scan, View x, View y), (scan, x, y), MemoryCost({x, y}));

  // Keeps the diagonal and what lies below it.
  STARMOE_KERNEL(Tril, (View x, View y), (x, y), MemoryCost({x, y}));
};

STARMOE_KERNEL_SET(RoutingKernels) {
  // mask[T,E] is 1 at each row's first k scores by RanksBefore, else 0. Both fp32; 1 <= k <= E.
  STARMOE_KERNEL(TopK, (View scores, int64_t k, View mask), (scores, k, mask),
                 MemoryCost({scores, mask}));

  // This is TopK within each column, with 1 <= k <= T. Here k may be most of a large T.
  STARMOE_KERNEL(TopKOfColumns, (View scores, int64_t k, View mask), (scores, k, mask),
                 MemoryCost({scores, mask}));

  // order[t,j] is the column of the fp32 scores[T,E] that comes j-th in row t by RanksBefore, and
  // rank[t,e] is the place of column e. Both are int32 [T,E].
  STARMOE_KERNEL(RankColumns, (View scores, View order, View rank), (scores, order, rank),
                 MemoryCost({scores, order, rank}));

  // y[t,j] = x[t, index[t,j]], with x and y fp32 and index int32, all [T,E].
  STARMOE_KERNEL(GatherColumns, (View x, View index, View y), (x, index, y),
                 MemoryCost({x, index, y}));

  // counts[e,j] = the sum over t of positions[t,e] - j, each clamped to [0, 1], in a fixed order.
  // positions is fp32 [T,E] and counts fp32 [E,B]. A NaN counts as 0.
  STARMOE_KERNEL(CountAbove, (View positions, View counts), (positions, counts),
                 MemoryCost({positions, counts}));

  // Fills the plan from the non-zero entries of the fp32 mask[T,E], of which there are at most R.
  STARMOE_KERNEL(BuildPlan, (View mask, const PlanViews& plan), (mask, plan),
                 MemoryCost({mask, plan.row_of, plan.token_of_row}));

  // y[row_of[t,e]] = x[t] for each selected pair, which reads a token once for all its experts.
  // Other rows of y are left alone.
  STARMOE_KERNEL(Dispatch, (View x, View row_of, View y), (x, row_of, y), MemoryCost({y, x}));

  // y[i] = x[index[i]], or zero where index[i] is -1. index is int32 [1, y.rows].
  STARMOE_KERNEL(GatherRows, (View x, View index, View y, View used_rows), (x, index, y, used_rows),
                 MemoryCost({y, y}, used_rows));

  // y[index[i]] += x[i], with y fp32. index is int32 [1, x.rows]; entries of -1 are skipped.
  STARMOE_KERNEL(ScatterAddRows, (View x, View index, View y), (x, index, y),
                 MemoryCost({x, x, x}));

  // y[t] = sum over selected e, ascending, of weights[t,e] * x[row_of[t,e]]. weights is fp32 [T,E],
  // or null for ones.
  STARMOE_KERNEL(Combine, (View x, View row_of, View weights, View y, Write write),
                 (x, row_of, weights, y, write), MemoryCost({x, y}));

  // d_weights is fp32 [T,E], zero where not selected. Rows of d_x that no pair uses are left alone.
  // d_x may be x.
  STARMOE_KERNEL(CombineBackward,
                 (View x, View row_of, View weights, View d_y, View d_x, View d_weights),
                 (x, row_of, weights, d_y, d_x, d_weights), MemoryCost({x, d_y, d_x}));
};

// Fused forms of what the top-k routers would otherwise compose. Unmarked views are fp32 here.
STARMOE_KERNEL_SET(GateKernels) {
  // Gemm for a router that reads the bf16 x[T,D], in fp32 arithmetic. It has three forms:
  //   logits[T,E] = x gate[E,D]^T;  d_gate[E,D] = d_logits[T,E]^T x;  the bf16 d_x[T,D] = d_logits
  //   gate.
  STARMOE_KERNEL(GateGemm,
                 (View a, Transposed a_form, View b, Transposed b_form, View c, Write write),
                 (a, a_form, b, b_form, c, write), GateCost(a, a_form, b, b_form, c, write));

  // `mask` is as in TopK, unless it is given. weights[T,E] is the softmax p of each row, or if
  // normalised, that of the selected scores alone. sums[2,E] gets sum_scale times the sum of p's
  // rows, and the sum of the mask's.
  STARMOE_KERNEL(SelectTopK,
                 (const TopKRule& rule, View scores, View mask, View weights, View sums),
                 (rule, scores, mask, weights, sums), MemoryCost({scores, mask, weights}));

  // d_sums[1,E] is for the first row of sums. Either it or d_weights may be null.
  STARMOE_KERNEL(SelectTopKBackward,
                 (const TopKRule& rule, View scores, View weights, View d_weights, View d_sums,
                  View d_scores, Write write),
                 (rule, scores, weights, d_weights, d_sums, d_scores, write),
                 MemoryCost({scores, weights, d_weights, d_scores}));

  // sums[E,D] = Y^T x, with Y = x basis[E,D]^T. x[T,D] is fp32 or bf16.
  STARMOE_KERNEL(HebbianSums, (View x, View basis, View sums), (x, basis, sums),
                 MemoryCost({x, basis, sums}));

  // Writes the next basis[E,D] by HebbianStep's rule.
  STARMOE_KERNEL(HebbianUpdate, (const HebbianStep& step, View sums, View basis, View next),
                 (step, sums, basis, next), MemoryCost({basis, sums, next}));
};

STARMOE_KERNEL_SET(LossKernels) {
  // losses[t] = logsumexp(logits[t]) - logits[t, targets[t]], with targets int32 [1,T] and losses
  // fp32 [1,T]. Unless gradient_scale is 0, the logits are replaced by gradient_scale times the
  // loss's gradient. A target of -1 gives zero loss and zero gradient. The logits may be strided.
  // Unless `cap` is 0, the loss is that of cap * tanh(logits / cap).
  STARMOE_KERNEL(CrossEntropy,
                 (View logits, float cap, View targets, float gradient_scale, View losses),
                 (logits, cap, targets, gradient_scale, losses), MemoryCost({logits, logits}));
};

// Rows here may be longer than 2^31. The views of the first two kernels have one.
STARMOE_KERNEL_SET(OptimizerKernels) {
  // total[1,1] += the sum of x^2, in a fixed order. Both are fp32.
  STARMOE_KERNEL(AddSquares, (View x, View total), (x, total), MemoryCost({x}));

  // All views are fp32 but `rounded`, which unless null receives the new weights in bf16.
  // squares[1,1] is the squared norm of the model's whole gradient. If it is not finite, nothing is
  // written.
  STARMOE_KERNEL(AdamW,
                 (const AdamWStep& step, View squares, View gradient, View mean, View variance,
                  View weight, View rounded),
                 (step, squares, gradient, mean, variance, weight, rounded),
                 MemoryCost({weight, weight, gradient, mean, mean, variance, variance, rounded}));

  // Each row of these two kernels' views is a matrix, and all but `direction` may be strided.
  // `squares` and `rounded` are as in AdamW, and gradient, momentum and weight are fp32. The first
  // takes MuonStep's first two lines, or writes a direction of zeros; the second takes its last.
  STARMOE_KERNEL(MuonMomentum,
                 (const MuonStep& step, View squares, View gradient, View momentum, View direction),
                 (step, squares, gradient, momentum, direction),
                 MemoryCost({direction, gradient, momentum, momentum}));
  STARMOE_KERNEL(MuonUpdate,
                 (const MuonStep& step, View squares, View direction, View weight, View rounded),
                 (step, squares, direction, weight, rounded),
                 MemoryCost({direction, weight, weight, rounded}));

  // Both views stack square matrices by rows. In place, squared = kA I + kB gram + kC squared, with
  // MuonStep's coefficients.
  STARMOE_KERNEL(NewtonSchulzFactor, (View gram, View squared), (gram, squared),
                 MemoryCost({gram, squared, squared}));
};

#undef STARMOE_KERNEL_SET
#undef STARMOE_KERNEL
