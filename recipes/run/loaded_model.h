#pragma once

#include "engine/tensor/device_factory.h"
#include "layers/models/classifier.h"
#include "layers/models/llama.h"
#include "recipes/run/model_source.h"

namespace starmoe {

// A trained model, ready to run: weights alone, with no gradients, masters or optimizer state.
class LoadedModel {
 public:
  // Auto precision also takes bf16 for weights that are stored so, or that would not fit in fp32.
  LoadedModel(const ModelSource& source, Device& device, const DeviceConfig& config);

  const Model& operator*() const { return *model_; }
  // It must be of that kind.
  const Llama& llama() const { return dynamic_cast<const Llama&>(*model_); }
  const Classifier& classifier() const { return dynamic_cast<const Classifier&>(*model_); }
  DType compute_type() const { return parameters_.compute_type(); }

 private:
  Parameters parameters_;
  std::unique_ptr<Model> model_;
};

// The one that `named` is, if not empty, and else the model's own. Rejects there being neither.
std::unique_ptr<Tokenizer> RequireTokenizer(const ModelSource& source, const std::string& named);

}  // namespace starmoe
