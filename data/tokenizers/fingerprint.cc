#include <nlohmann/json.hpp>

#include <string>

#include "data/tokenizers/merges.h"
#include "data/tokenizers/pipeline.h"
#include "engine/base/hash.h"

namespace starmoe {
namespace {

// Leaves out of a normalizer or pre-tokenizer what it would have by default, and what only moves
// offsets.
Json WithoutDefaults(const Json& stage) {
  if (!stage.is_structured()) return stage;
  Json kept;
  for (const auto& [key, value] : stage.items()) {
    const bool is_default = value.is_null() || (key == "use_regex" && value == true) ||
                            (key == "strip_accents" && value == stage.value("lowercase", Json()));
    if (!is_default && key != "trim_offsets") kept[key] = WithoutDefaults(value);
  }
  return kept;
}

uint64_t HashMerges(const Json& merges, uint64_t hash) {
  for (const Json& merge : merges) {
    const auto text = [](const Json& value) -> std::string_view {
      return value.get_ref<const std::string&>();
    };
    const auto sides = merge.is_string() ? SplitMerge(text(merge))
                                         : std::optional(std::pair(text(merge[0]), text(merge[1])));
    if (sides) hash = Hash(sides->second, Hash(sides->first, hash));
  }
  return hash;
}

}  // namespace

uint64_t PipelineFingerprint(const Json& document, bool is_bpe, int32_t end_of_text,
                             bool splits_special_tokens) {
  const Json& model = document.at("model");
  Json options = Json::object();
  for (const auto& [key, value] : model.items()) {
    if (key == "type" || key == "vocab" || key == "merges" || value.is_null()) continue;
    // Every option of BPE is off by default.
    const bool is_off = value == false || value == 0 || (value == Json("") && key != "unk_token");
    if (!is_bpe || !is_off) options[key] = value;
  }
  const Json settings = {is_bpe,
                         end_of_text,
                         splits_special_tokens,
                         options,
                         document.at("added_tokens"),
                         WithoutDefaults(document.value("normalizer", Json())),
                         WithoutDefaults(document.value("pre_tokenizer", Json()))};
  const uint64_t hash = Hash(model.at("vocab").dump(), Hash(settings.dump()));
  return is_bpe ? HashMerges(model.at("merges"), hash) : hash;
}

}  // namespace starmoe
