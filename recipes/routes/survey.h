#pragma once

#include <nlohmann/json.hpp>

#include "recipes/model/stored_model.h"
#include "recipes/tasks/samples.h"

namespace starmoe {

struct RoutesConfig {
  std::vector<int64_t> layers;  // Empty for all that have experts.
  int64_t show = 3;

  void Describe(Fields& f);

  // Fills in the layers, or rejects one that has no experts.
  RoutesConfig Settled(const MoeConfig& moe) const;
};

// Samples whose loads are counted together, such as those of one file.
struct RoutedData {
  std::string name;
  Samples samples;
};

// Tokenizes one text as the model's data would be. Rejects one that is empty or too long.
RoutedData TextToRoute(const std::string& text, const StoredModel& stored,
                       const Tokenizer& tokenizer);

// Passes all samples through the model, and keeps only counts and the few that are shown. It writes
// a capture too unless that path is empty. docs/experts.md has the layout of the result.
nlohmann::ordered_json SurveyRoutes(const Model& model, std::span<const RoutedData> data,
                                    const RoutesConfig& settled, const Tokenizer* tokenizer,
                                    const Path& capture);

}  // namespace starmoe
