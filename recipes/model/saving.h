#pragma once

#include "recipes/model/stored_model.h"

namespace starmoe {

// Writes a new checkpoint of a model that was made from `stored`. `files` are added, by name.
void WriteModel(const StoredModel& stored, const ModelConfig& config, Device& device,
                const NamedParts& tensors, const Tokenizer* tokenizer,
                const std::map<std::string, std::string>& files, const Path& out);

// Writes the stored model in fp32, with some tensors' values replaced.
using WeightEdits = std::map<std::string, std::vector<float>>;
void WriteEditedModel(const StoredModel& stored, const WeightEdits& edits,
                      const Tokenizer* tokenizer, const Path& out);

}  // namespace starmoe
