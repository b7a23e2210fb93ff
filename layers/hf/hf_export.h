#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/params/part.h"
#include "layers/hf/families.h"
#include "layers/models/model_config.h"

namespace starmoe {

// The LinearGate of each layer's router, which is empty if the router has none.
using LinearGates = std::map<int64_t, std::vector<float>>;

// Writes a model as the first family of stock transformers that computes exactly the same.
class HfExport {
 public:
  // Rejects, saying why, a model that fits none.
  HfExport(const ModelConfig& model, LinearGates gates);

  const HfFamily& family() const { return *family_; }
  nlohmann::json Config() const;

  // Where the model's tensors come from. `load` gets a few million elements at a time, in fp32.
  struct Source {
    std::function<bool(const std::string& name)> has;
    std::function<void(const NamedParts&)> load;
    Device& device;
  };
  void WriteWeights(const Path& folder, DType dtype, int64_t shard_bytes,
                    const Source& source) const;

 private:
  // What to multiply a tensor of ours by.
  float FactorOf(const std::string& name) const;

  ModelConfig model_;
  LinearGates gates_;
  SoftmaxTopK rule_;
  const HfFamily* family_ = nullptr;
  ModelConfig served_;  // It has a linear router, and whatever the family cannot do without.
};

}  // namespace starmoe
