#pragma once

#include "layers/models/model.h"

namespace starmoe {

// One value of `model.family`. Only this folder knows of families.
struct Family {
  std::string name;
  bool reads_left_to_right, reads_images;
  // Declares the family's own keys, and sets moe.activation.
  void (*describe)(ModelConfig& config, Fields& f);
  std::unique_ptr<Model> (*build)(const ModelConfig& config, const Scope& scope);
};

Family LlamaFamily();
Family BertFamily();
Family VitFamily();

template <typename SomeModel>
std::unique_ptr<Model> BuildModel(const ModelConfig& config, const Scope& scope) {
  return std::make_unique<SomeModel>(config, scope);
}

}  // namespace starmoe
