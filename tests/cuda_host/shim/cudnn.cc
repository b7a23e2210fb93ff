// Stands in for cuDNN's attention. Like a fused kernel, it rounds the probabilities and the scores'
// gradients to bf16 before it multiplies them, so tolerances meet errors of that kind here too.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/base/error.h"
#include "engine/cuda/cudnn_attention.h"
#include "tests/cuda_host/shim/checker.h"
#include "tests/cuda_host/shim/finding.h"
#include "tests/cuda_host/shim/stream.h"

namespace starmoe::cuda {
namespace {

constexpr const char* kCudnn = "cuDNN";

float RoundedToBf16(float value) { return float{BF16(value)}; }

// A bf16 matrix [positions, heads * head_dim], held in fp32.
class HeadMatrix {
 public:
  HeadMatrix(View view, int64_t head_dim)
      : view_(view), head_dim_(head_dim), values_(view.size()) {}

  HeadMatrix& Load() {
    for (int64_t row = 0; row < view_.rows; ++row) {
      cuda_host::CheckRead(kCudnn, view_.Row<BF16>(row), view_.cols * sizeof(BF16));
      std::transform(view_.Row<BF16>(row), view_.Row<BF16>(row) + view_.cols, At(row, 0),
                     [](BF16 value) { return float{value}; });
    }
    return *this;
  }

  void Store() {
    for (int64_t row = 0; row < view_.rows; ++row) {
      cuda_host::CheckWrite(kCudnn, view_.Row<BF16>(row), view_.cols * sizeof(BF16));
      std::transform(At(row, 0), At(row, 0) + view_.cols, view_.Row<BF16>(row),
                     [](float value) { return BF16(value); });
    }
  }

  float* At(int64_t row, int64_t head) { return &values_[row * view_.cols + head * head_dim_]; }

 private:
  View view_;
  int64_t head_dim_;
  std::vector<float> values_;
};

// One head of one position, and the rows that it attends to.
struct Query {
  int64_t row, head, kv_head, first_key;
  float* log_sum_exp;
};

class FusedKernel {
 public:
  explicit FusedKernel(const AttentionCall& call)
      : call_(call),
        width_(call.shape.head_dim),
        scale_(call.shape.scale),
        q_(HeadMatrix(call.in.q, width_).Load()),
        k_(HeadMatrix(call.in.k, width_).Load()),
        v_(HeadMatrix(call.in.v, width_).Load()),
        out_(call.out, width_) {}

  void Forward() {
    cuda_host::CheckWrite(kCudnn, call_.log_sum_exp.data, call_.log_sum_exp.size() * sizeof(float));
    ForEachQuery([&](const Query& query) {
      const std::vector<float> scores = ScoresOf(query);
      const float largest = std::ranges::max(scores);
      float sum = 0;
      for (const float score : scores) sum += std::exp(score - largest);
      *query.log_sum_exp = largest + std::log(sum);
      for (int64_t j = 0; j < std::ssize(scores); ++j) {
        AddScaled(RoundedToBf16(std::exp(scores[j] - largest)) / sum,
                  v_.At(query.first_key + j, query.kv_head), out_.At(query.row, query.head));
      }
    });
    out_.Store();
  }

  void Backward() {
    cuda_host::CheckRead(kCudnn, call_.log_sum_exp.data, call_.log_sum_exp.size() * sizeof(float));
    out_.Load();
    HeadMatrix d_out = HeadMatrix(call_.d_out, width_).Load();
    HeadMatrix d_q(call_.d_in.q, width_), d_k(call_.d_in.k, width_), d_v(call_.d_in.v, width_);
    ForEachQuery([&](const Query& query) {
      const float* d_y = d_out.At(query.row, query.head);
      const float mean = Dot(d_y, out_.At(query.row, query.head));
      const std::vector<float> scores = ScoresOf(query);
      for (int64_t j = 0; j < std::ssize(scores); ++j) {
        const int64_t key = query.first_key + j;
        const float weight = std::exp(scores[j] - *query.log_sum_exp);
        const float d_score =
            RoundedToBf16(scale_ * weight * (Dot(d_y, v_.At(key, query.kv_head)) - mean));
        AddScaled(RoundedToBf16(weight), d_y, d_v.At(key, query.kv_head));
        AddScaled(d_score, k_.At(key, query.kv_head), d_q.At(query.row, query.head));
        AddScaled(d_score, q_.At(query.row, query.head), d_k.At(key, query.kv_head));
      }
    });
    for (HeadMatrix* gradient : {&d_q, &d_k, &d_v}) gradient->Store();
  }

 private:
  void ForEachQuery(const auto& visit) const {
    const AttentionShape& s = call_.shape;
    for (int64_t row = 0; row < s.batch * s.keys; ++row) {
      for (int64_t head = 0; head < s.heads; ++head) {
        const int64_t sequence = row / s.keys;
        visit(
            {row, head, head / (s.heads / s.kv_heads), sequence * s.keys,
             call_.log_sum_exp.Row<float>() + (sequence * s.heads + head) * s.keys + row % s.keys});
      }
    }
  }

  std::vector<float> ScoresOf(const Query& query) {
    std::vector<float> scores;
    for (int64_t key = query.first_key;
         key < (call_.causal() ? query.row + 1 : query.first_key + call_.shape.keys); ++key) {
      scores.push_back(scale_ * Dot(q_.At(query.row, query.head), k_.At(key, query.kv_head)));
    }
    return scores;
  }

  float Dot(const float* a, const float* b) const {
    return std::inner_product(a, a + width_, b, 0.0F);
  }

  void AddScaled(float factor, const float* x, float* y) const {
    for (int64_t i = 0; i < width_; ++i) y[i] += factor * x[i];
  }

  AttentionCall call_;
  int64_t width_;
  float scale_;
  HeadMatrix q_, k_, v_, out_;
};

}  // namespace

AttentionCompiler NewCudnnCompiler(Device& device) {
  return [&device](const AttentionCall& like) -> FusedAttention {
    if (like.shape.head_dim % 8 != 0) {
      Fail(ErrorCode::kUnimplemented, "cuDNN needs a head width that is a multiple of 8");
    }
    return [&device, like](const AttentionCall& call) {
      cuda_host::Require(call.shape.batch == like.shape.batch &&
                             call.shape.keys == like.shape.keys &&
                             call.in.q.stride == like.in.q.stride &&
                             call.backward() == like.backward() && call.causal() == like.causal(),
                         "cuDNN: the plan was built for another call");
      cuda_host::Enqueue(device.Stream(), [call] {
        FusedKernel kernel(call);
        call.backward() ? kernel.Backward() : kernel.Forward();
      });
    };
  };
}

}  // namespace starmoe::cuda
