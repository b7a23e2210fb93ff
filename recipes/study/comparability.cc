#include "recipes/study/comparability.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/saved_recipe.h"

namespace starmoe {
namespace {

constexpr const char* kBitsPerByte = "valid_bits_per_byte";

// Makes a signature for each set of keys that could give another tokenizer; none if all arms share
// them.
std::vector<TokenizerSignature> TokenizerSignatures(const Study& study) {
  std::map<std::string, const Recipe*> by_settings;
  for (const Arm& arm : study.arms) {
    const Recipe& recipe = arm.recipe;
    if (recipe.data->UsesTokenizer() != TaskConfig::TokenizerUse::kOptional) continue;
    const auto field = ValueAt<std::string>(Fields::Write(recipe.data), "text_field");
    by_settings[fmt::format("{} {} {} {} {}", fmt::join(recipe.data->train, " "), field,
                            recipe.data->tokenizer, recipe.model.init_from,
                            recipe.model.vocab_size)] = &recipe;
  }
  std::vector<TokenizerSignature> signatures;
  if (by_settings.size() < 2) return signatures;
  for (const auto& [settings, recipe] : by_settings)
    signatures.push_back(recipe->data->SignatureOfTokenizer(recipe->Context()));
  return signatures;
}

// A token of one tokenizer holds more text than one of another, so only bytes are a common unit.
void CompareInBytesIfNeeded(const Path& file, Study& study) {
  const std::vector<TokenizerSignature> signatures = TokenizerSignatures(study);
  const auto differ_in = [&](std::string TokenizerSignature::* part) {
    std::set<std::string> known;
    for (const TokenizerSignature& signature : signatures) known.insert(signature.*part);
    return known.size() - known.count("") > 1;
  };
  study.mixes_tokenizers =
      differ_in(&TokenizerSignature::vocabulary) || differ_in(&TokenizerSignature::rules);
  if (!study.mixes_tokenizers) return;
  const auto refuse = [&](const std::string& consequence) {
    Reject("{}: the arms' tokenizers differ, so {}", file.string(), consequence);
  };
  if (study.compare == "valid_loss") {
    Inform("the arms' tokenizers differ, so they are compared in {}", kBitsPerByte);
    study.compare = kBitsPerByte;
  }
  if (IsPerToken(study.compare)) {
    refuse(fmt::format("{} cannot compare them; {} can", study.compare, kBitsPerByte));
  }
  if (study.compare != kBitsPerByte) return;
  if (std::ranges::count(signatures, "", &TokenizerSignature::rules) > 0) {
    refuse("each arm on shards needs data.tokenizer, by which its bytes are counted");
  }
  for (Arm& arm : study.arms) {
    if (arm.column == "valid_loss") arm.column = study.compare;
    if (arm.recipe.data->valid_samples == 0) continue;
    refuse("data.valid_samples would score them on different text; set it to 0");
  }
}

// The columns of a summary are data sets side by side, so they may differ.
void CheckSameHeldOutData(const Path& file, const Study& study) {
  const auto check = [&](const Arm& one, const Arm& other) {
    if (&one == &other || one.column != other.column) return;
    const ConfigNode keys = Fields::Write(one.recipe.data);
    for (const auto& [key, before, after] : Differences(keys, Fields::Write(other.recipe.data))) {
      // With different tokenizers, each arm has its own shards of the held-out text.
      if (!keys.MeaningOf(key).chooses_held_out_data || (key == "valid" && study.mixes_tokenizers))
        continue;
      Reject(
          "{}: {} and {} would be scored on different held-out data, as data.{} differs; give them "
          "one data.valid, or make that key of the grid `across`",
          file.string(), one.name, other.name, key);
    }
  };
  std::map<std::pair<std::string, std::string>, const Arm*> rivals;
  for (const Arm& arm : study.arms) {
    check(study.arms[arm.baseline], arm);
    check(*rivals.try_emplace({arm.row, arm.column}, &arm).first->second, arm);
  }
}

// `precision: auto` may mean one thing on one machine and another on the next, so the first cell to
// be trained settles it for the rest.
void SettlePrecision(Study& study) {
  DeviceConfig settled;
  for (size_t cell = 0; cell < study.cells() && !settled.ChoosesPrecision(); ++cell) {
    const Recipe recipe = study.RecipeOf(cell);
    if (recipe.device.ChoosesPrecision() || !CheckpointsOf(recipe.out).HasAny()) continue;
    const auto saved = ValueAt<std::string>(ReadSavedRecipe(recipe.out), "precision");
    for (const Precision precision : kPrecisions) {
      if (saved == Name(precision)) settled.Choose(precision);
    }
  }
  for (Arm& arm : study.arms) {
    if (!arm.recipe.device.ChoosesPrecision()) arm.recipe.device.precision = settled.precision;
  }
}

}  // namespace

SizeMismatch Mismatch(const Footprint& a, const Footprint& b) {
  const auto share = [](int64_t x, int64_t y) {
    return static_cast<double>(std::abs(x - y)) / static_cast<double>(std::min(x, y));
  };
  return {share(a.total_parameters, b.total_parameters),
          share(a.flops_per_token, b.flops_per_token)};
}

void CheckMatched(const std::string& first, const Footprint& a, const std::string& other,
                  const Footprint& b) {
  const SizeMismatch mismatch = Mismatch(a, b);
  if (mismatch.IsSmall()) return;
  Reject(
      "{} and {} are declared as matched, but differ by more than {:.1f}%: {} against {} "
      "parameters ({:.2f}%), and {} against {} FLOPs for each token ({:.2f}%)",
      first, other, 100 * SizeMismatch::kMost, a.total_parameters, b.total_parameters,
      100 * mismatch.parameters, a.flops_per_token, b.flops_per_token, 100 * mismatch.flops);
}

void MakeComparable(const Path& file, Study& study) {
  for (const auto& [first, other] : study.matches) {
    const Arm &a = study.arms[first], &b = study.arms[other];
    CheckMatched(a.name, MeasureFootprint(a.recipe), b.name, MeasureFootprint(b.recipe));
  }
  CompareInBytesIfNeeded(file, study);
  CheckSameHeldOutData(file, study);
  SettlePrecision(study);
}

}  // namespace starmoe
