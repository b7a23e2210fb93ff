#include "recipes/model/run_inputs.h"

#include <absl/strings/numbers.h>

#include "engine/io/json_file.h"
#include "recipes/model/stored_model.h"

namespace starmoe {

RunInputs ReadInputs(const Path& folder) {
  const Path file = folder / kInputsFile;
  if (!std::filesystem::exists(file)) return {};
  const nlohmann::json entries = ReadJsonObject(file);
  RunInputs inputs;
  for (const auto& [key, entry] : entries.items()) {
    const auto has_text = [&entry = entry](const char* field) {
      return entry.contains(field) && entry[field].is_string();
    };
    uint64_t fingerprint = 0;
    if (!has_text("name") || !has_text("fingerprint") ||
        !absl::SimpleHexAtoi(entry["fingerprint"].get<std::string>(), &fingerprint)) {
      Reject("{} is damaged: {} needs a name and a fingerprint", file.string(), key);
    }
    inputs[key] = {entry["name"], fingerprint};
  }
  return inputs;
}

void WriteInputs(const Path& folder, const RunInputs& inputs) {
  nlohmann::json entries = nlohmann::json::object();
  for (const auto& [key, input] : inputs) {
    entries[key] = {{"name", input.name},
                    {"fingerprint", fmt::format("{:016x}", input.fingerprint)}};
  }
  WriteFileAtomically(folder / kInputsFile,
                      entries.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

std::string InputDifferences(const RunInputs& before, const RunInputs& now) {
  std::string lines;
  for (const auto& [key, input] : now) {
    const auto earlier = before.find(key);
    if (earlier == before.end() || earlier->second.fingerprint == input.fingerprint) continue;
    const std::string& name = earlier->second.name;
    lines += name == input.name ? fmt::format("\n  {}: the content of {} has changed", key, name)
                                : fmt::format("\n  {}: {} -> {}", key, name, input.name);
  }
  return lines;
}

RunInput InputOf(const StoredModel& parent) { return {parent.Description(), parent.Fingerprint()}; }

std::unique_ptr<Tokenizer> ReadableTokenizer(const StoredModel& model) {
  try {
    return model.OwnTokenizer();
  } catch (const Error& error) {
    if (!error.input_at_fault()) throw;
    return nullptr;
  }
}

std::optional<TokenizerIdentity> TokenizerIdentityOf(const StoredModel& model) {
  const RunInputs inputs = ReadInputs(model.folder());
  if (inputs.contains(kTokenizerInput)) {
    return TokenizerIdentity{inputs.at(kTokenizerInput).fingerprint, model.name()};
  }
  const std::unique_ptr<Tokenizer> own = ReadableTokenizer(model);
  return own ? std::optional(IdentityOf(*own, model.name())) : std::nullopt;
}

}  // namespace starmoe
