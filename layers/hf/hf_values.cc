#include "layers/hf/hf_values.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/jobs.h"
#include "engine/base/portable.h"
#include "engine/io/tensor_transfer.h"

namespace starmoe {
namespace {

constexpr int64_t kMxfp4Run = 32;

// E4M3 has a sign, four bits of exponent with a bias of 7, and three of fraction. It has one NaN
// and no infinity.
std::array<float, 256> E4m3Values() {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3, fraction = code & 7;
    values[code] = code == 127
                       ? NAN
                       : std::ldexp(static_cast<float>(exponent > 0 ? 8 + fraction : fraction),
                                    std::max(exponent, 1) - 10);
    values[128 + code] = -values[code];
  }
  return values;
}

bool HoldsExponents(const StoredTensor& tensor) {
  return tensor.dtype == "U8" || tensor.dtype == "F8_E8M0";
}

}  // namespace

HfValues::HfValues(const std::string& name, const Tensors& stored, std::array<int64_t, 2> fp8_block,
                   const std::string& origin)
    : sources_{{name, stored.at(name)}},
      values_(stored.at(name)),
      shape_(values_->shape),
      block_(fp8_block) {
  if (HoldsFloats(*values_)) return;
  const size_t rank = shape_.size();
  std::string scales_name = name + "_scale_inv";
  Shape scales_shape = shape_;
  if (values_->dtype == "F8_E4M3" && rank >= 2 && values_->strides.empty()) {
    for (const size_t axis : {0, 1})
      scales_shape[rank - 2 + axis] = 1 + (shape_[rank - 2 + axis] - 1) / block_[axis];
  } else if (values_->dtype == "U8" && name.ends_with("_blocks") && rank >= 2 &&
             shape_.back() == kMxfp4Run / 2 && values_->strides.empty()) {
    scales_name = name.substr(0, name.rfind('_')) + "_scales";
    scales_shape.pop_back();
    (shape_ = scales_shape).back() *= kMxfp4Run;
  } else {
    Reject("{} is {} in {}; only F32, F16, BF16, blocks of F8_E4M3 and MXFP4 can be read", name,
           values_->dtype, origin);
  }
  if (!stored.contains(scales_name)) Reject("{} has no tensor {}", origin, scales_name);
  sources_[scales_name] = scales_ = stored.at(scales_name);
  if (scales_->shape == scales_shape &&
      (HoldsFloats(*scales_) || (HoldsExponents(*scales_) && scales_->strides.empty())))
    return;
  Reject("{} is {} {} in {}, but must be {} scales for {}", scales_name, scales_->dtype,
         ToString(scales_->shape), origin, ToString(scales_shape), name);
}

void HfValues::Read(int64_t first, std::span<float> out) const {
  constexpr int64_t kJob = 1 << 16;
  RunJobs(CeilDiv(std::ssize(out), kJob), [&](int64_t job) {
    const auto part = out.subspan(job * kJob, std::min(kJob, std::ssize(out) - job * kJob));
    if (scales_ == nullptr) return ReadFloats(*values_, first + job * kJob, part);
    values_->dtype == "U8" ? ReadMxfp4(first + job * kJob, part)
                           : ReadFp8(first + job * kJob, part);
  });
  for (const auto& [name, tensor] : sources_) ForgetMappedPages(*tensor, tensor->bytes);
}

float HfValues::ScaleAt(int64_t index) const {
  if (HoldsExponents(*scales_))
    return std::ldexp(1.0F, std::to_integer<int>(scales_->bytes[index]) - 127);
  float scale = 0;
  ReadFloats(*scales_, index, {&scale, 1});
  return scale;
}

// The blocks at a matrix's edges may be partial.
void HfValues::ReadFp8(int64_t first, std::span<float> out) const {
  static const std::array<float, 256> decoded = E4m3Values();
  const size_t rank = shape_.size();
  const int64_t rows = shape_[rank - 2], cols = shape_.back(), end = first + std::ssize(out);
  for (int64_t at = first; at < end;) {
    const int64_t row = at / cols, col = at % cols;
    const int64_t scale_row = row / rows * scales_->shape[rank - 2] + row % rows / block_[0];
    const float scale = ScaleAt(scale_row * scales_->shape.back() + col / block_[1]);
    for (const int64_t stop = at + std::min({end - at, cols - col, block_[1] - col % block_[1]});
         at < stop; ++at) {
      out[at - first] = scale * decoded[std::to_integer<int>(values_->bytes[at])];
    }
  }
}

// The low half of a byte comes first.
void HfValues::ReadMxfp4(int64_t first, std::span<float> out) const {
  constexpr float kDecoded[] = {0,     0.5F,  1,  1.5F,  2,  3,  4,  6,
                                -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
  const int64_t end = first + std::ssize(out);
  for (int64_t at = first; at < end;) {
    const float scale = ScaleAt(at / kMxfp4Run);
    for (const int64_t stop = std::min(end, RoundUp(at + 1, kMxfp4Run)); at < stop; ++at) {
      out[at - first] =
          scale * kDecoded[std::to_integer<int>(values_->bytes[at / 2]) >> (at % 2 * 4) & 15];
    }
  }
}

}  // namespace starmoe
