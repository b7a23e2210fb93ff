#include "recipes/model/stored_model.h"

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/hub/hub.h"
#include "engine/tensor/device_factory.h"
#include "recipes/model/run_inputs.h"
#include "recipes/model/saved_recipe.h"
#include "routing/core/trials.h"

namespace starmoe {
namespace {

std::unique_ptr<Tokenizer> TokenizerIn(const HfFolder& folder) {
  for (const std::string& file : TokenizerFileNames()) folder.Has(file);  // Downloads it.
  return HasTokenizer(folder.path()) ? LoadTokenizer(folder.path()) : nullptr;
}

// Python's tutorials name the hub's oldest models without their owners.
std::string OwnerHint(const std::string& location) {
  if (std::filesystem::exists(location) || !IsHubName("owner/" + location)) return "";
  return ". A hub name needs its owner, which the model's page shows: bert-base-uncased is "
         "google-bert/bert-base-uncased, and gpt2 is openai-community/gpt2";
}

}  // namespace

std::unique_ptr<Tokenizer> OpenTokenizer(const std::string& location) {
  if (const std::string hint = OwnerHint(location); !hint.empty()) {
    Fail(ErrorCode::kNotFound, "there is no tokenizer {} here{}", location, hint);
  }
  if (!HfFolder::IsOnHub(location)) return LoadTokenizer(location);
  const HfFolder folder(location);
  std::unique_ptr<Tokenizer> tokenizer = TokenizerIn(folder);
  if (!tokenizer) Reject("{}", folder.Lacks("tokenizer"));
  return tokenizer;
}

StoredModel::StoredModel(const std::string& location, DownloadWeights download)
    : name_(location), folder_(location), download_(download) {
  if (!HfFolder::IsOnHub(location)) {
    if (!std::filesystem::is_directory(location)) {
      Reject("{} is not a folder, nor a name on the Hugging Face hub (owner/name){}", location,
             OwnerHint(location));
    }
    checkpoint_ =
        IsCheckpoint(location) ? Checkpoint(location) : CheckpointsOf(location).Selected();
  }
  if (checkpoint_) {
    folder_ = HfFolder(checkpoint_->folder());
    recipe_ = ReadSavedRecipe(checkpoint_->folder());
    if (recipe_.Find("model") == nullptr) Reject("{}: no model is described", recipe_.origin);
    model_ = *recipe_.Find("model");
    seq_len_ = ValueAt<int64_t>(recipe_, "data.seq_len");
    generation_ = GenerationSettings::Load(checkpoint_->folder());
  } else if (folder_.Has("config.json")) {
    Import();
  } else {
    Reject("{}", folder_.Lacks("model: neither a checkpoint nor a Hugging Face config.json"));
  }
  Fields::Read(model_, config_, "model");
}

void StoredModel::Import() {
  model_ = imported_.emplace(ReadHfConfig(folder_)).model;
  ModelConfig claimed;
  Fields::Read(model_, claimed, "model");
  if (!claimed.PredictsTokens()) return;
  generation_ = GenerationSettings::Import(folder_);
  if (!claimed.tie_embeddings) return;

  // As in transformers, a head that differs from the embedding overrules the config.
  using enum HfFolder::Place;
  const HfFolder::Place farthest = download_ == DownloadWeights::kYes ? kOnHub : kHere;
  if (HfTensors::Locate(folder_) > farthest || !Files()->HasOwnHead()) return;
  Inform("{} sets tie_word_embeddings but has a head of its own, which is used", name_);
  ConfigNode untied = Encode(false);
  untied.origin = name_;
  Merge(model_, Nest("tie_embeddings", std::move(untied)));
}

void StoredModel::Relocate(const Path& folder) {
  folder_ = HfFolder(folder);
  if (checkpoint_) checkpoint_ = Checkpoint::Trusted(folder);
}

void StoredModel::Override(const std::vector<std::string>& overrides) {
  if (overrides.empty()) return;
  ConfigNode keys = Nest("model", model_);
  for (const std::string& argument : overrides) {
    Merge(keys, ParseOverride(argument));
    if (keys.children.size() == 1 && keys.children[0].kind == ConfigNode::Kind::kMap) continue;
    Reject("{}: only keys under `model` can be changed here, such as model.moe.top_k", argument);
  }
  ModelConfig changed;
  Fields::Read(keys.children[0], changed, "model");
  const ConfigNode before = Fields::Write(config_), after = Fields::Write(changed);
  for (const auto& [key, was, is] : Differences(before, after)) {
    const KeyMeaning meaning = after.MeaningOf(key);
    if (meaning.impact == Impact::kShapes || key == "moe.router.type") {
      Reject("model.{} cannot be {}, since the weights of {} were made for {}", key, is, name_,
             was);
    }
    const auto names_it = [&, &key = key](const std::string& argument) {
      return ParseOverride(argument).Find("model." + key) != nullptr;
    };
    if (!meaning.changes_logits && key != "context" && std::ranges::any_of(overrides, names_it)) {
      Reject("model.{} changes nothing that {} computes outside training", key, name_);
    }
  }
  const std::vector<ParameterInfo> stored = ListParameters(config_);
  for (const ParameterInfo& needed : ListParameters(changed)) {
    const auto found = std::ranges::find(stored, needed.name, &ParameterInfo::name);
    if (found != stored.end() && found->shape == needed.shape) continue;
    Reject("with {}, the model needs a tensor {} of {}, which {} does not have",
           fmt::join(overrides, " "), needed.name, ToString(needed.shape), name_);
  }
  if (imported_) Weights();  // The files are checked against the config that came with them.
  model_ = keys.children[0];
  overridden_ = std::exchange(config_, changed).moe;
  overrides_ = overrides;
}

void StoredModel::CheckTopKActs() const {
  const MoeConfig& moe = config_.moe;
  if (!overridden_ ||
      (moe.top_k == overridden_->top_k && moe.top_k_by_layer == overridden_->top_k_by_layer))
    return;
  MoeConfig usual = moe;
  usual.top_k = overridden_->top_k;
  usual.top_k_by_layer = overridden_->top_k_by_layer;
  usual.leave_out.clear();
  MoeConfig changed = moe;
  changed.leave_out.clear();
  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  Parameters of_usual(device, Precision::kFp32), of_changed(device, Precision::kFp32);
  const auto before = LoadRouters(usual, of_usual);
  for (const auto& [layer, router] : LoadRouters(changed, of_changed)) {
    const Tokens tokens = TrialBatch(router->setup(), /*sequences=*/4, /*length=*/64).On(device);
    const auto mask = [&](Router& one) {
      return RouteAlone(one, tokens).selection.mask.ToFloats();
    };
    if (mask(*router) != mask(*before.at(layer))) return;
  }
  Reject("model.moe.top_k does not change the routes of this {} router outside training",
         moe.router.type());
}

std::unique_ptr<Tokenizer> StoredModel::OwnTokenizer() const { return TokenizerIn(folder_); }

void StoredModel::CheckTokenizer(const Tokenizer& tokenizer, const std::string& named) const {
  const std::optional<TokenizerIdentity> learned = TokenizerIdentityOf(*this);
  if (!learned || learned->vocabulary == IdentityOf(tokenizer, named).vocabulary) return;
  // Tokens may have been added to the model's own. Only if that is at hand can we tell.
  const std::unique_ptr<Tokenizer> own = OwnTokenizer();
  const std::string conflict = own ? FirstConflict(*own, tokenizer) : "its shards had other ids";
  if (conflict.empty()) return;
  Reject("the tokenizer {} is not the one that {} was trained with: {}", named, name_, conflict);
}

std::string StoredModel::Description() const {
  const int64_t step = checkpoint_ ? checkpoint_->CounterOr("step", 0) : 0;
  return (step > 0 ? fmt::format("{} at step {}", name_, step) : name_) +
         (overrides_.empty() ? "" : fmt::format(" with {}", fmt::join(overrides_, " "))) +
         (replay_.empty() ? "" : fmt::format(", replaying {}", replay_));
}

uint64_t StoredModel::Fingerprint() const {
  return checkpoint_ ? checkpoint_->ModelFingerprint() : Weights().Fingerprint();
}

std::unique_ptr<Tokenizer> StoredModel::ChosenTokenizer(const std::string& named) const {
  if (named.empty()) return OwnTokenizer();
  std::unique_ptr<Tokenizer> tokenizer = OpenTokenizer(named);
  CheckTokenizer(*tokenizer, named);
  return tokenizer;
}

std::unique_ptr<Tokenizer> StoredModel::RequireTokenizer(const std::string& named) const {
  std::unique_ptr<Tokenizer> tokenizer = ChosenTokenizer(named);
  if (!tokenizer) Reject("{} has no tokenizer; name one with --tokenizer", name_);
  return tokenizer;
}

const std::shared_ptr<const HfTensors>& StoredModel::Files() const {
  if (!files_ && imported_) files_ = std::make_shared<HfTensors>(folder_, *imported_->family);
  return files_;
}

const HfWeights& StoredModel::Weights() const {
  if (!weights_ && imported_) {
    weights_ = std::make_unique<HfWeights>(Files(), config_, *imported_);
  }
  return *weights_;
}

bool StoredModel::IsConfigAlone() const {
  return imported_ && !HfFolder::IsOnHub(name_) &&
         std::ranges::distance(std::filesystem::directory_iterator(folder())) == 1;
}

// A checkpoint was verified as it was opened.
bool StoredModel::CheckWeights() const {
  if (!imported_) return true;
  if (download_ == DownloadWeights::kNo && HfTensors::Locate(folder_) == HfFolder::Place::kOnHub) {
    return false;
  }
  Weights();
  return true;
}

bool StoredModel::Has(const std::string& tensor) const {
  return checkpoint_ ? checkpoint_->Has(tensor) : Weights().Has(tensor);
}

void StoredModel::Load(const NamedParts& parts) const {
  checkpoint_ ? checkpoint_->Load(parts) : Weights().Load(parts);
}

std::map<int64_t, std::unique_ptr<Router>> StoredModel::LoadRouters(const MoeConfig& moe,
                                                                    Parameters& empty) const {
  std::map<int64_t, std::unique_ptr<Router>> routers;
  for (const int64_t layer : moe.layers) {
    routers[layer] =
        MoeLayer::NewRouter(moe.OfLayer(layer), config_.vocab_size, Scope(empty).Layer(layer));
  }
  empty.Allocate(Parameters::Use::kInference);
  Load(empty.Stored());
  return routers;
}

ConfigNode StoredModel::RecipeWith(ModelConfig model) const {
  ConfigNode recipe = recipe_;
  if (imported_) recipe = Nest("data.seq_len", Encode(std::min(UsualLength(), model.context)));
  model.init_from.clear();
  EraseKey(recipe, "out");
  EraseKey(recipe, "model");
  Merge(recipe, Nest("model", Fields::Write(model)));
  return recipe;
}

LinearGates StoredModel::Gates() const {
  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  Parameters parameters(device, Precision::kFp32);
  LinearGates gates;
  for (const auto& [layer, router] : LoadRouters(parameters)) {
    const Tensor gate = router->LinearGate();
    gates[layer] = gate ? gate.ToFloats() : std::vector<float>();
  }
  return gates;
}

}  // namespace starmoe
