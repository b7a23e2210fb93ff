#pragma once

// What transformers calls things, as tables that both import and export read.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace starmoe {

// A key of config.json and the key of our `model` section that means the same.
struct HfKey {
  std::string theirs, ours;
  std::string otherwise;  // transformers' default, as JSON; empty if it is ours too.
  std::string if_true;    // If not empty, theirs is a flag, and ours is this or "none".
};

// One of our tensors is the named ones of theirs, end to end; with {E}, for each expert in turn.
// {N} is the layer.
struct HfTensorName {
  std::string ours;
  std::vector<std::string> theirs;
  std::string model_type;  // If not empty, the only one that has this form.
};

// Import takes whichever form it finds, and export the first.
using HfTensorNames = std::vector<HfTensorName>;
const HfTensorNames& DecoderTensorNames();

struct HfFamily {
  // How a config says which layers have experts.
  enum class MoeLayers { kNone, kAll, kQwen, kDeepSeek };

  // What it insists on: that the heads divide the width, or that heads * head_dim is the width.
  enum class Heads { kAny, kDivideWidth, kFillWidth };

  std::string model_type;
  std::string architecture;  // Empty if stock transformers has none.
  MoeLayers moe_layers;
  std::vector<HfKey> keys;
  std::vector<std::pair<std::string, std::string>> implied;  // Our keys, with their values.
  int64_t context;                                           // The default context.
  Heads heads = Heads::kAny;
  // Inference engines expect its biases and gated shared expert, if only as zeros.
  bool needs_extras = false;
  const HfTensorNames* tensor_names = &DecoderTensorNames();
  std::string prefix;                // Some files put this before those names.
  std::vector<std::string> ignored;  // The starts of names of tensors that serve other tasks.
};

// Export tries them in this order.
const std::vector<HfFamily>& DecoderFamilies();

// BERT and ViT, which are only imported.
const std::vector<HfFamily>& EncoderFamilies();

}  // namespace starmoe
