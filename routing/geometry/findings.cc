#include "routing/geometry/findings.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace starmoe::geometry {
namespace {

Json& FindOrAdd(Json& list, const char* key, int64_t value) {
  for (Json& entry : list) {
    if (entry[key] == value) return entry;
  }
  return list.emplace_back(Json{{key, value}});
}

void SetEstimate(Json& object, const std::string& name, double value,
                 const std::vector<double>& draws) {
  object[name] = value;
  if (draws.empty()) {
    object["unmeasured"][name + "_interval"] = "its tokens are all from one source";
    return;
  }
  const auto [low, high] = PercentileInterval(draws);
  object[name + "_interval"] = {low, high};
}

}  // namespace

Json& Findings::At(const Entry& entry) {
  Json& layer = FindOrAdd(layers_, "layer", entry.layer);
  return entry.list.empty() ? layer : FindOrAdd(layer[entry.list], "position", entry.position);
}

void Findings::Estimate(const Entry& entry, const std::string& name, const Tally& tally,
                        std::optional<double> no_effect) {
  Member member{entry, tally.Ratio()};
  if (!std::isfinite(member.value)) return Unmeasured(entry, name, "it is not finite");
  if (tally.Sources() > 1) member.draws = bootstrap_.Draws(tally);
  Json& object = At(entry);
  SetEstimate(object, name, member.value, member.draws);
  if (no_effect && !member.draws.empty()) {
    member.p = PValue(member.value - *no_effect, member.draws, tally.Sources());
    object[name + "_p"] = *member.p;
    object[name + "_p_holm"] = nullptr;  // Keeps its place.
  }
  hypotheses_[{entry.list, name}].push_back(std::move(member));
}

void Findings::Unmeasured(const Entry& entry, const std::string& name, const std::string& why) {
  Json& object = At(entry);
  object.emplace(name, nullptr);
  object["unmeasured"][name] = why;
}

void Findings::Correct(const std::string& name, const Hypotheses& hypotheses) {
  std::vector<double> p_values;
  std::vector<Entry> entries;
  for (const Member& member : hypotheses) {
    if (!member.p) continue;
    p_values.push_back(*member.p);
    entries.push_back(member.entry);
  }
  const std::vector<double> adjusted = HolmAdjusted(p_values);
  for (size_t i = 0; i < entries.size(); ++i) At(entries[i])[name + "_p_holm"] = adjusted[i];
}

Json Findings::Finish() && {
  Json macro = Json::object();
  for (auto& [key, hypotheses] : hypotheses_) {
    const auto& [list, name] = key;
    Correct(name, hypotheses);
    // An entry with one source has no draws, and would leave the mean without an interval.
    const auto is_lone = [](const Member& member) { return member.draws.empty(); };
    if (!std::ranges::all_of(hypotheses, is_lone)) std::erase_if(hypotheses, is_lone);
    const auto entries = static_cast<double>(hypotheses.size());
    double mean = 0;
    std::vector<double> draws(hypotheses[0].draws.size());
    for (const Member& member : hypotheses) {
      mean += member.value / entries;
      for (size_t i = 0; i < draws.size(); ++i) draws[i] += member.draws[i] / entries;
    }
    Json& object = list.empty() ? macro : macro[list];
    SetEstimate(object, name, mean, draws);
    object[name + "_cells"] = hypotheses.size();
  }
  return {{"layers", std::move(layers_)}, {"macro", std::move(macro)}};
}

}  // namespace starmoe::geometry
