#include <algorithm>
#include <memory>

#include "engine/cuda/gate_gemm.cuh"
#include "engine/cuda/kernel_sets.h"
#include "engine/cuda/top_k.cuh"

namespace starmoe::cuda {
namespace {

// The softmax of one row, on which the whole warp works.
struct RowSoftmax {
  __device__ RowSoftmax(const float* row, int64_t cols)
      : scores(row), largest(Max::kIdentity), sum(0) {
    for (const int64_t col : AcrossWarp(cols)) largest = fmaxf(largest, scores[col]);
    largest = WarpReduce<Max>(largest);
    for (const int64_t col : AcrossWarp(cols)) sum += expf(scores[col] - largest);
    sum = WarpReduce<Sum>(sum);
  }

  __device__ float operator[](int64_t col) const { return expf(scores[col] - largest) / sum; }

  const float* scores;
  float largest, sum;
};

// Each warp sums into its own row of warp_sums[warps, 2 * E], and each block then into one of
// partials.
__global__ void SelectTopKKernel(TopKRule rule, Matrix<float> scores, Matrix<float> mask,
                                 Matrix<float> weights, Matrix<float> warp_sums,
                                 Matrix<float> partials) {
  const int64_t experts = scores.cols, first_warp = int64_t{blockIdx.x} * WarpsInBlock();
  float* own = warp_sums.At(first_warp + WarpOfBlock());
  for (const int64_t e : AcrossWarp(experts)) own[e] = own[experts + e] = 0;
  for (const int64_t token : AmongWarps(scores.rows)) {
    float* selected = mask.At(token);
    if (rule.k > 0) SelectRow(scores.At(token), experts, rule.k, selected);
    const RowSoftmax p(scores.At(token), experts);
    float share = 0;
    for (const int64_t e : AcrossWarp(experts)) share += p[e] * selected[e];
    share = WarpReduce<Sum>(share);
    for (const int64_t e : AcrossWarp(experts)) {
      const float probability = p[e];
      *weights.At(token, e) = rule.normalized ? probability * selected[e] / share : probability;
      own[e] += rule.sum_scale * probability;
      own[experts + e] += selected[e];
    }
  }
  __syncthreads();
  for (const int64_t col : AcrossBlock(2 * experts)) {
    float sum = 0;
    for (int warp = 0; warp < WarpsInBlock(); ++warp) sum += *warp_sums.At(first_warp + warp, col);
    *partials.At(blockIdx.x, col) = sum;
  }
}

__global__ void SelectTopKBackwardKernel(TopKRule rule, Matrix<float> scores, Matrix<float> weights,
                                         Matrix<float> d_weights, const float* d_sums,
                                         Matrix<float> d_scores, Write write) {
  for (const int64_t token : AmongWarps(scores.rows)) {
    const RowSoftmax p(scores.At(token), scores.cols);
    const float* w = weights.At(token);
    const auto d_w = [&](int64_t e) {
      return d_weights.data != nullptr ? *d_weights.At(token, e) : 0;
    };
    const auto d_p = [&](int64_t e) { return d_sums != nullptr ? rule.sum_scale * d_sums[e] : 0; };
    float mean_d_w = 0, mean_d_p = 0;
    for (const int64_t e : AcrossWarp(scores.cols)) {
      mean_d_w += w[e] * d_w(e);
      mean_d_p += p[e] * d_p(e);
    }
    mean_d_w = WarpReduce<Sum>(mean_d_w);
    mean_d_p = WarpReduce<Sum>(mean_d_p);
    for (const int64_t e : AcrossWarp(scores.cols)) {
      float* to = d_scores.At(token, e);
      *to = LoadIfAdding<1>(to, write)[0] + w[e] * (d_w(e) - mean_d_w) + p[e] * (d_p(e) - mean_d_p);
    }
  }
}

// A block for each row. Each thread keeps to its own columns of `next`.
__global__ void HebbianUpdateKernel(HebbianStep step, Matrix<float> sums, Matrix<float> basis,
                                    Matrix<float> next) {
  for (const int64_t e : AmongBlocks(basis.rows)) {
    float* row = next.At(e);
    for (const int64_t col : AcrossBlock(basis.cols)) row[col] = step.share * *sums.At(e, col);
    float product = 0;
    for (int64_t j = 0; j <= e; ++j) {
      product = 0;
      for (const int64_t col : AcrossBlock(basis.cols))
        product += *sums.At(e, col) * *basis.At(j, col);
      product = step.share * BlockReduce<Sum>(product);
      for (const int64_t col : AcrossBlock(basis.cols)) row[col] -= product * *basis.At(j, col);
    }
    const float rate =
        step.rate / (step.scale_free ? fmaxf(product, HebbianStep::kLeastVariance) : 1);
    float squares = 0;
    for (const int64_t col : AcrossBlock(basis.cols)) {
      row[col] = *basis.At(e, col) + rate * row[col];
      squares += row[col] * row[col];
    }
    const float norm =
        sqrtf(Apply(BinaryOp::kMaximum, BlockReduce<Sum>(squares), HebbianStep::kLeastSquares));
    for (const int64_t col : AcrossBlock(basis.cols)) row[col] /= norm;
  }
}

class CudaGate final : public GateKernels {
 public:
  explicit CudaGate(Device& device) : device_(device) {}

  void GateGemm(View a, Transposed a_form, View b, Transposed b_form, View c,
                Write write) override {
    if (a_form == Transposed::kYes) return OuterSum</*kProjects=*/false, Bf16>(a, b, c, write);
    if (b_form == Transposed::kYes) {
      return WithWidth<kWidest<Bf16>>({a, b}, [&]<int N>(Width<N>) {
        const int64_t squares = CeilDiv(c.rows, kGateSide) * CeilDiv(c.cols, kGateSide);
        Launch(device_, LogitsKernel<N>, WarpForEach(device_, squares), a, b, c, write);
      });
    }
    WithWidth<kWidest<Bf16>>({b, c}, [&]<int N>(Width<N>) {
      Launch(device_, InputGradientKernel<N>,
             ThreadForEach(device_, CeilDiv(c.rows, kGateSide) * c.cols / N), a, b, c, write);
    });
  }

  void SelectTopK(const TopKRule& rule, View scores, View mask, View weights, View sums) override {
    constexpr int64_t kWarps = kBlockThreads / kWarpLanes;
    const int64_t blocks =
        std::min<int64_t>(CeilDiv(scores.rows, kWarps), 8 * device_.multiprocessors());
    const View scratch = device_.ScratchMatrix(DType::kF32, (1 + kWarps) * blocks, sums.size());
    Launch(device_, SelectTopKKernel, {blocks}, rule, scores, mask, weights,
           scratch.Rows(blocks, kWarps * blocks), scratch.Rows(0, blocks));
    AddPartialSums(device_, scratch.Rows(0, blocks), Flat(sums), Write::kReplace);
  }

  void SelectTopKBackward(const TopKRule& rule, View scores, View weights, View d_weights,
                          View d_sums, View d_scores, Write write) override {
    Launch(device_, SelectTopKBackwardKernel, WarpForEach(device_, scores.rows), rule, scores,
           weights, d_weights, d_sums.Row<float>(), d_scores, write);
  }

  void HebbianSums(View x, View basis, View sums) override {
    WithType(x.dtype, [&]<typename T>(Type<T>) {
      OuterSum</*kProjects=*/true, T>(basis, x, sums, Write::kReplace);
    });
  }

  void HebbianUpdate(const HebbianStep& step, View sums, View basis, View next) override {
    Launch(device_, HebbianUpdateKernel, BlockForEach(device_, basis.rows), step, sums, basis,
           next);
  }

 private:
  // Four columns for each thread keep most of a block busy at a width of 768.
  template <bool kProjects, typename T>
  void OuterSum(View factors, View x, View sums, Write write) {
    const int64_t blocks = CeilDiv(sums.rows, kGateSide);
    const int64_t slices =
        std::min(CeilDiv(x.rows, kGateTileTokens), CeilDiv(2 * device_.multiprocessors(), blocks));
    const View partials = device_.ScratchMatrix(DType::kF32, slices, sums.size());
    WithWidth<4>({x, kProjects ? factors : x}, [&]<int N>(Width<N>) {
      Launch(device_, OuterSumKernel<kProjects, T, N>, {blocks, kBlockThreads, slices}, factors, x,
             sums.rows, partials);
    });
    AddPartialSums(device_, partials, Flat(sums), write);
  }

  Device& device_;
};

}  // namespace

std::unique_ptr<GateKernels> NewGateKernels(Device& device) {
  return std::make_unique<CudaGate>(device);
}

}  // namespace starmoe::cuda
