#pragma once

#include "recipes/model/stored_model.h"
#include "recipes/tasks/samples.h"

namespace starmoe {

// One expert of a smaller model, as a weighted mean of some of the original's.
struct ExpertBlend {
  std::vector<int64_t> experts;  // Ascending.
  std::vector<double> shares;    // Their sum is 1.
};

using LayerBlends = std::map<int64_t, std::vector<ExpertBlend>>;

// The model's config with `keep` experts in each layer. Rejects a number that it cannot have.
ModelConfig SmallerConfig(const StoredModel& stored, int64_t keep);

// Writes a checkpoint whose experts, and whatever its routers hold for each, are those blends.
// Routers that have cut-offs measure them anew on `samples`. `files` are added to it, by name.
// Rejects a router that would then score the experts otherwise.
void WriteSmallerModel(const StoredModel& stored, const LayerBlends& blends, const Samples& samples,
                       const Tokenizer* tokenizer, const std::map<std::string, std::string>& files,
                       const Path& out);

}  // namespace starmoe
