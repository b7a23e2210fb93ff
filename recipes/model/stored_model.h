#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>

#include "data/text/tokenizer.h"
#include "engine/io/checkpoint.h"
#include "layers/hf/hf_config.h"
#include "layers/hf/hf_export.h"
#include "layers/hf/hf_generation.h"
#include "layers/hf/hf_weights.h"

namespace starmoe {

// Opens a tokenizer's file, a folder that has one, or a hub name.
std::unique_ptr<Tokenizer> OpenTokenizer(const std::string& location);

// Whether weights that are only on the hub may be downloaded.
enum class DownloadWeights : bool { kNo, kYes };

// A trained model: a run folder, one of its checkpoints, a Hugging Face folder or a hub name.
// Weights are neither downloaded nor opened until they are asked for, except that a config's claim
// of a tied head is compared with them.
class StoredModel {
 public:
  explicit StoredModel(const std::string& location,
                       DownloadWeights download = DownloadWeights::kYes);

  // Changes keys under `model`, each given as KEY=VALUE. Rejects a change that the weights do not
  // fit, or that would act only in training.
  void Override(const std::vector<std::string>& overrides);
  const std::vector<std::string>& overrides() const { return overrides_; }

  // Rejects an override of top_k that leaves every route as it was, as it does for ReMoE.
  void CheckTopKActs() const;

  // A capture whose routes a Runner is to follow; empty for none.
  const std::string& replay() const { return replay_; }
  void set_replay(std::string capture) { replay_ = std::move(capture); }

  const std::string& name() const { return name_; }
  Path folder() const { return folder_.path(); }  // A run gives its checkpoint's folder.

  // From now on, reads the files of folder() from another folder that has the very same ones.
  void Relocate(const Path& folder);

  bool is_imported() const { return imported_.has_value(); }

  // Whether its texts begin with the tokenizer's special tokens. A model that was trained here has
  // never seen those; one that was only pruned or merged here keeps its habit in a counter.
  static constexpr const char* kSpecialTokensCounter = "special_tokens";
  bool ReadsSpecialTokens() const {
    return !checkpoint_ || checkpoint_->CounterOr(kSpecialTokensCounter, 0) != 0;
  }

  // The model's name, with the step if it is a checkpoint, and any overrides or replay.
  std::string Description() const;

  // A hash of the weights.
  uint64_t Fingerprint() const;

  // The `model` section of a recipe for it: as a tree, and parsed.
  const ConfigNode& model() const { return model_; }
  const ModelConfig& config() const { return config_; }

  // The recipe that trained it; empty if it is imported.
  const ConfigNode& recipe() const { return recipe_; }

  // The longest sequence that it was made for.
  int64_t context() const { return std::max(config_.context, seq_len_); }

  // The length that it was trained on; 0 if it is imported, or reads images.
  int64_t seq_len() const { return seq_len_; }

  // The length at which it is scored by default. An imported model's context can be far longer than
  // the text that it is scored on.
  int64_t UsualLength() const {
    return is_imported() ? std::min<int64_t>(context(), 2048) : seq_len_;
  }

  // Returns null if the model has no tokenizer.
  std::unique_ptr<Tokenizer> OwnTokenizer() const;

  // Rejects a tokenizer, named by the user, whose ids mean other text than the model has learned.
  void CheckTokenizer(const Tokenizer& tokenizer, const std::string& named) const;

  // These open the tokenizer `named`, or the model's own if that is empty. If there is none, the
  // first returns null and the second rejects.
  std::unique_ptr<Tokenizer> ChosenTokenizer(const std::string& named) const;
  std::unique_ptr<Tokenizer> RequireTokenizer(const std::string& named) const;

  const GenerationSettings& generation() const { return generation_; }

  // Whether it is a folder with nothing but a config.json, which is enough to size a model by.
  bool IsConfigAlone() const;

  // Rejects files of weights that are missing, damaged or do not fit the config. Returns false if
  // they are on the hub and may not be downloaded, so that only their presence is known.
  bool CheckWeights() const;

  bool IsBf16() const { return is_imported() && Weights().IsBf16(); }
  bool Has(const std::string& tensor) const;
  void Load(const NamedParts& parts) const;

  // Builds and loads the routers alone, which takes next to no memory.
  std::map<int64_t, std::unique_ptr<Router>> LoadRouters(Parameters& empty) const {
    return LoadRouters(config_.moe, empty);
  }
  LinearGates Gates() const;

  // The recipe that a checkpoint must hold to be this model with another `model` section.
  ConfigNode RecipeWith(ModelConfig model) const;

 private:
  void Import();
  std::map<int64_t, std::unique_ptr<Router>> LoadRouters(const MoeConfig& moe,
                                                         Parameters& empty) const;
  const std::shared_ptr<const HfTensors>& Files() const;
  const HfWeights& Weights() const;

  std::string name_;
  std::vector<std::string> overrides_;
  std::optional<MoeConfig> overridden_;  // What the overrides replaced.
  std::string replay_;
  HfFolder folder_;
  DownloadWeights download_;
  GenerationSettings generation_;
  ConfigNode recipe_, model_;
  ModelConfig config_;
  int64_t seq_len_ = 0;

  // Exactly one of these two is set.
  std::optional<Checkpoint> checkpoint_;
  std::optional<HfConfig> imported_;
  mutable std::shared_ptr<const HfTensors> files_;
  mutable std::unique_ptr<HfWeights> weights_;
};

}  // namespace starmoe
