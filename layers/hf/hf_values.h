#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "engine/io/safetensors.h"

namespace starmoe {

// The numbers that one of transformers' tensors stands for. It is stored in one of three ways:
//  - as floats;
//  - as FP8, with a tensor NAME_scale_inv that has a factor for each block of rows and columns;
//  - as MXFP4: NAME_blocks has runs of 32 values in 16 bytes, and NAME_scales an exponent for each.
class HfValues {
 public:
  using Tensors = std::map<std::string, const StoredTensor*>;

  // Rejects any other type, and scales that are missing or misshapen.
  HfValues(const std::string& name, const Tensors& stored, std::array<int64_t, 2> fp8_block,
           const std::string& origin);

  const Shape& shape() const { return shape_; }
  const Tensors& sources() const { return sources_; }
  const StoredTensor* floats() const { return scales_ == nullptr ? values_ : nullptr; }

  // Decodes the elements from `first` on, in row-major order, and lets go of the file's pages.
  void Read(int64_t first, std::span<float> out) const;

 private:
  void ReadFp8(int64_t first, std::span<float> out) const;
  void ReadMxfp4(int64_t first, std::span<float> out) const;
  float ScaleAt(int64_t index) const;

  Tensors sources_;
  const StoredTensor *values_, *scales_ = nullptr;
  Shape shape_;
  std::array<int64_t, 2> block_;
};

}  // namespace starmoe
