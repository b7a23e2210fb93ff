#include "recipes/run/model_source.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/scalars.h"
#include "layers/hf/hf_config.h"
#include "layers/hf/hf_weights.h"
#include "recipes/run/run_folder.h"

namespace starmoe {

ModelSource::ModelSource(const Path& location) : folder_(location) {
  if (!std::filesystem::is_directory(location)) Reject("{} is not a folder", location.string());
  checkpoint_ = IsCheckpoint(location) ? Checkpoint(location) : CheckpointsOf(location).Newest();
  if (checkpoint_) {
    folder_ = checkpoint_->folder();
    const ConfigNode recipe = ReadSavedRecipe(folder_);
    const ConfigNode *model = recipe.Find("model"), *seq_len = recipe.Find("data.seq_len");
    if (model == nullptr || seq_len == nullptr) Reject("{}: no model is described", recipe.origin);
    model_ = *model;
    Decode(*seq_len, "data.seq_len", context_);
  } else if (IsHfFolder(location)) {
    const HfConfig config = ReadHfConfig(location);
    model_ = config.model;
    sliding_window_ = config.sliding_window;
    context_ =
        std::max<int64_t>(1, std::min(config.context, sliding_window_.value_or(config.context)));
  } else {
    Reject("{} has no model: it has neither a checkpoint nor a Hugging Face config.json",
           location.string());
  }
}

void ModelSource::CheckLength(int64_t seq_len) const {
  if (!sliding_window_ || seq_len <= *sliding_window_) return;
  Reject("data.seq_len ({}) exceeds the sliding_window ({}) of {}, and windows are not implemented",
         seq_len, *sliding_window_, folder_.string());
}

void ModelSource::LoadInto(Parameters& parameters, uint64_t seed) const {
  NamedParts wanted = parameters.Stored();
  const size_t fresh = std::erase_if(wanted, [&](const auto& entry) {
    const std::string& name = entry.first;
    return name.find(".router.") != std::string::npos &&
           !(checkpoint_ ? checkpoint_->Has(name) : HfWeights::Covers(name));
  });
  if (fresh > 0)
    Inform("{} router tensors are not in {} and start afresh", fresh, folder_.string());
  if (checkpoint_) {
    checkpoint_->Load(wanted);
  } else {
    HfWeights(folder_).Load(wanted);
  }
  parameters.Initialize(seed, wanted);
}

}  // namespace starmoe
