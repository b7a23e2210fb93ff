#pragma once

#include <map>
#include <string>
#include <vector>

#include "layers/hf/families.h"
#include "layers/models/model_config.h"

namespace starmoe {

// One of transformers' tensors, as a run of one of ours.
struct HfPiece {
  std::string name;
  Shape shape;
  int64_t first;
};

using HfForm = std::vector<HfPiece>;

// The forms in which a family may store a tensor of ours, the usual one first.
std::vector<HfForm> HfForms(const std::string& name, const Shape& shape, const ModelConfig& model,
                            const HfFamily& family);

// Our trained tensors for a model.
std::map<std::string, Shape> TensorShapes(const ModelConfig& model);

}  // namespace starmoe
