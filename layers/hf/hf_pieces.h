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
std::vector<HfForm> HfForms(const ParameterInfo& tensor, const ModelConfig& model,
                            const HfFamily& family);

// Lists a model's trained tensors in the order of their names.
std::vector<ParameterInfo> TrainedTensors(const ModelConfig& model);

}  // namespace starmoe
