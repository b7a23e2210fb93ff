#pragma once

// What transformers calls things, as tables that both import and export read.

#include <nlohmann/json_fwd.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace starmoe {

// A key of config.json and the key of our `model` section that means the same.
struct HfKey {
  // Theirs is null where ours is 0 or, for the key heads, has its default.
  static constexpr const char* kNullable = "nullable";

  std::string theirs, ours;
  std::string otherwise;  // transformers' default, as JSON; empty if it is ours too.
  std::string form;  // Empty, kNullable, or our value where theirs is true; false is then "none".
};

// How their tensor differs from ours. Alternating and transposing apply to each expert's part.
enum class HfLayout {
  kSame,
  kAlternating,  // The rows of our two halves take turns.
  kTransposed,
  kAlternatingTransposed,
  kLessOne,    // A norm's weight is stored as its distance from 1.
  kBatched,    // It has a first axis of 1.
  kDepthwise,  // [C,1,W]
  kPatches,    // [D, 3, patch, patch]
};

// One of our tensors is the named ones of theirs, end to end; with {E}, for each expert in turn.
// {N} is the layer.
struct HfTensorName {
  std::string ours;
  std::vector<std::string> theirs;
  HfLayout layout = HfLayout::kSame;
};

// Import takes the first form that it finds, and export the first.
using HfTensorNames = std::vector<HfTensorName>;

// What a family's config says in a way that no table of keys can.
struct HfDialect {
  // Adds the keys that the tables expect, and `mixers` if the layers need it, which lists each
  // layer's section in our terms. `origin` is for messages.
  void (*read)(nlohmann::json& config, const std::string& origin) = nullptr;

  // Undoes that, in a config that the tables have written.
  void (*write)(nlohmann::json& config) = nullptr;
};

struct HfFamily {
  // How a config says which layers have experts.
  enum class MoeLayers { kNone, kAll, kQwen, kDeepSeek };

  // What it insists on: that the heads divide the width, or that heads * head_dim is the width.
  enum class Heads { kAny, kDivideWidth, kFillWidth };

  std::string model_type;
  std::string architecture;  // Empty if stock transformers has none.
  MoeLayers moe_layers = MoeLayers::kNone;
  std::vector<HfKey> keys;
  std::vector<std::pair<std::string, std::string>> implied;  // Our keys, with their values.
  HfDialect dialect = {};
  int64_t context = 0;  // A decoder's default context.
  Heads heads = Heads::kAny;
  const char* implemented = "{}";  // JSON: the only values that some further keys may have.
  bool needs_qkv_bias = false;     // Inference engines expect it, if only as zeros.
  HfTensorNames tensor_names;
  std::string prefix;  // An encoder with a head has this before the rest of those names.
  std::vector<std::string> ignored;  // The starts of names of tensors that serve other tasks.

  bool is_encoder() const { return !prefix.empty(); }
  bool Maps(const std::string& ours) const {
    return std::ranges::count(keys, ours, &HfKey::ours) > 0;
  }
  bool Implies(const std::string& ours) const {
    return std::ranges::any_of(implied, [&](const auto& entry) { return entry.first == ours; });
  }
};

// Export tries them in this order.
const std::vector<HfFamily>& DecoderFamilies();
const std::vector<HfFamily>& EncoderFamilies();

// A decoder's tensors, by the names that most families use, after those of its `own`.
HfTensorNames DecoderTensorNames(HfTensorNames own = {});

// The names that are particular to these families.
HfTensorNames MixtralNames();
HfTensorNames GraniteNames();
HfTensorNames DeepSeekNames();
HfTensorNames GptOssNames();
HfTensorNames GemmaNames();
HfTensorNames Qwen35Names();

}  // namespace starmoe
