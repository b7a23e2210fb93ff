#pragma once

#include <span>
#include <string>
#include <vector>

#include "layers/hf/families.h"
#include "layers/models/model_config.h"

namespace starmoe {

// One of transformers' tensors, as a run of one of ours.
struct HfPiece {
  std::string name;
  Shape shape;    // Its shape in our layout.
  int64_t first;  // Where it starts in our tensor.
  HfLayout layout;

  Shape TheirShape() const;

  // It is converted in blocks of this many elements; the last may be shorter.
  int64_t BlockSize() const;

  // These convert one block in place. Keeping `scratch` between blocks saves faulting its pages in
  // again.
  void ToOurs(std::vector<float>& block, std::vector<float>& scratch) const;
  void ToTheirs(std::vector<float>& block) const;
};

using HfForm = std::vector<HfPiece>;

// A tensor of ours, and the forms in which a family may store it, the usual one first.
struct HfMapping {
  ParameterInfo ours;
  std::vector<HfForm> forms;
};

// Maps a model's tensors, in the order of their names. It must be one that the family can express.
std::vector<HfMapping> MapTensors(const ModelConfig& model, const HfFamily& family);

}  // namespace starmoe
