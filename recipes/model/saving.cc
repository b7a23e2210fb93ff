#include "recipes/model/saving.h"

#include "engine/tensor/device_factory.h"
#include "layers/models/model.h"
#include "recipes/model/new_folder.h"
#include "recipes/model/run_inputs.h"
#include "recipes/model/saved_recipe.h"

namespace starmoe {

void WriteModel(const StoredModel& stored, const ModelConfig& config, Device& device,
                const NamedParts& tensors, const Tokenizer* tokenizer,
                const std::map<std::string, std::string>& files, const Path& out) {
  const auto attach = [&](const Path& folder) {
    WriteFileAtomically(folder / kRecipeFile, EmitYaml(stored.RecipeWith(config)));
    if (tokenizer != nullptr) tokenizer->Save(folder);
    if (!stored.is_imported()) WriteInputs(folder, ReadInputs(stored.folder()));
    stored.generation().Save(folder);
    for (const auto& [name, content] : files) WriteFileAtomically(folder / name, content);
  };
  WriteNewFolder(out, [&](const Path& folder) {
    WriteCheckpoint(
        device, folder,
        {.counters = {{StoredModel::kSpecialTokensCounter, stored.ReadsSpecialTokens()}},
         .groups = {{"model", tensors}},
         .attach = attach});
  });
}

void WriteEditedModel(const StoredModel& stored, const WeightEdits& edits,
                      const Tokenizer* tokenizer, const Path& out) {
  CheckIsNewFolder(out);
  Device device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  Parameters parameters(device, Precision::kFp32);
  NewModel(stored.config(), Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);
  const NamedParts parts = parameters.Stored();
  stored.Load(parts);
  for (const auto& [name, values] : edits) parts.at(name).values.Upload(values);
  WriteModel(stored, stored.config(), device, parts, tokenizer, {}, out);
}

}  // namespace starmoe
