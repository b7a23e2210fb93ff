#pragma once

// Starting one model from another, which may have more layers, another router, or dense layers
// where this one has experts.

#include "layers/models/model.h"
#include "recipes/model/stored_model.h"

namespace starmoe {

// The model section that lies under a recipe's own, which may be null.
ConfigNode InheritedModel(const StoredModel& stored, const ConfigNode* own);

// Rejects a model that the parent's weights do not fit. `section` is what it was read from.
void CheckCanStartFrom(const StoredModel& stored, const ModelConfig& model,
                       const ConfigNode& section);

// Rejects what StartFrom would, and reads only one element of each tensor to do so.
void PreflightStartFrom(const StoredModel& stored, const ModelConfig& model);

// Fills the model's allocated parameters. Only routers and a classifier's pooler and head may be
// new, drawn from `seed`.
void StartFrom(const StoredModel& stored, const Model& model, Parameters& parameters,
               uint64_t seed);

// StartFrom calls this to fill this rank's part of a layer's experts, which are among `parts`, from
// the parent's dense layer. If the experts differ, returns a linear gate [E,D] that suits them.
std::vector<float> Upcycle(const StoredModel& stored, int64_t layer, const MoeConfig& moe,
                           const NamedParts& parts);

}  // namespace starmoe
