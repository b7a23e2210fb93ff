// The overview, classifiers' scores, and the recipes.

#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "engine/base/message.h"
#include "recipes/report/html.h"
#include "recipes/report/sections.h"
#include "routing/geometry/statistics.h"

namespace starmoe::report {
namespace {

// Removes the columns that no row fills.
TextTable Trimmed(TextTable rows) {
  for (size_t c = rows[0].size(); c-- > 1;) {
    if (std::any_of(rows.begin() + 1, rows.end(), [&](const auto& row) { return !row[c].empty(); }))
      continue;
    for (auto& row : rows) row.erase(row.begin() + static_cast<std::ptrdiff_t>(c));
  }
  return rows;
}

std::string StepsDone(const RunGroup& group) {
  int64_t least = INT64_MAX;
  for (const RunRecord& run : group.runs) {
    least =
        std::min(least, run.curves.contains("loss") ? run.curves.at("loss").rbegin()->first : 0);
  }
  const std::string done = std::to_string(least), wanted = group.runs[0].Setting("train.steps");
  return done == wanted ? done : done + " of " + wanted;
}

std::string MeanPercent(std::vector<double> shares) {
  for (double& share : shares) share *= 100;
  const Summary summary = Summarize(shares);
  if (summary.count == 0) return "";
  return fmt::format("{:.1f}", summary.mean) +
         (summary.count > 1 ? fmt::format(" ± {:.1f}", summary.deviation) : "");
}

std::string ClassifierScores(const Records& records) {
  TextTable rows = {{"run", "task", "score", "accuracy", "F1", "Matthews", "Pearson", "Spearman"}};
  for (const RunGroup& group : records.groups) {
    if (!group.runs[0].curves.contains("valid_score")) continue;
    rows.push_back({group.name, group.runs[0].Setting("data.task")});
    for (const std::string name : {"score", "acc", "f1", "matthews", "pearson", "spearman"}) {
      rows.back().push_back(MeanPercent(group.Finals("valid_" + name)));
    }
  }
  const bool is_glue =
      std::any_of(rows.begin() + 1, rows.end(), [](const auto& row) { return !row[1].empty(); });
  return Table(
      is_glue ? "GLUE" : "Held-out scores", Trimmed(rows),
      "Scores are in %, on the held-out set, at the best step if the run selects one. The score is "
      "the task's own figure. Higher is better; ± is the standard deviation over seeds.");
}

// The table has a row for each metric under `folder`, and a column for each group and variant.
TextTable MetricTable(const Records& records, const std::string& folder,
                      const std::vector<std::string>& variants) {
  std::set<std::pair<bool, std::string>> names;  // Summaries, which have no slash, come last.
  for (const RunGroup& group : records.groups) {
    for (const auto& [name, curve] : group.runs[0].curves) {
      if (!name.starts_with(folder + "/")) continue;
      const std::string rest = name.substr(folder.size() + 1);
      names.emplace(rest.find('/') == std::string::npos, rest);
    }
  }
  TextTable rows = {{""}};
  for (const RunGroup& group : records.groups) {
    for (const std::string& variant : variants)
      rows[0].push_back(group.name + (variant.empty() ? "" : ", " + variant));
  }
  for (const auto& [is_summary, name] : names) {
    rows.push_back({name});
    for (const RunGroup& group : records.groups) {
      for (const std::string& variant : variants) {
        rows.back().push_back(MeanPercent(group.Finals(
            fmt::format("{}{}{}/{}", folder, variant.empty() ? "" : "_", variant, name))));
      }
    }
  }
  return Trimmed(rows);
}

std::string WhatDiffers(const Records& records) {
  TextTable rows = {{"run", "differs in"}};
  const RunGroup* first = nullptr;
  for (const RunGroup& group : records.groups) {
    if (group.runs[0].recipe.children.empty()) continue;
    if (first == nullptr) {
      first = &group;
      continue;
    }
    std::vector<std::string> changes;
    for (const auto& [key, before, after] :
         Differences(first->runs[0].recipe, group.runs[0].recipe)) {
      if (key != "out") changes.push_back(fmt::format("{}: {} → {}", key, before, after));
    }
    rows.push_back({group.name, changes.empty() ? "nothing" : absl::StrJoin(changes, ";  ")});
  }
  return first == nullptr ? ""
                          : Table("What differs from " + first->name, rows,
                                  "Only keys that both recipes have are compared.");
}

}  // namespace

std::string Overview(const Records& records) {
  const bool in_bytes = records.MixesTokenizers();
  TextTable rows = {{"run", "model", "router", "experts × width", "k", "seeds", "steps", "tokens/s",
                     in_bytes ? "validation bits per byte" : "validation loss"}};
  for (const RunGroup& group : records.groups) {
    const RunRecord& run = group.runs[0];
    if (run.recipe.children.empty()) continue;
    const auto moe = [&](const std::string& key) { return run.Setting("model.moe." + key); };
    const bool is_dense = moe("layers") == "[]";
    std::vector<double> rates;
    for (const auto& [step, rate] : group.Curve("tokens_per_second")) rates.push_back(rate.value);
    std::ranges::sort(rates);
    rows.push_back(
        {group.name,
         fmt::format("{}, {} × {}", run.Setting("model.family"), run.Setting("model.layers"),
                     run.Setting("model.width")),
         is_dense ? "dense"
                  : moe("router.type") + (run.curves.contains("non_causal") ? " (non-causal)" : ""),
         is_dense ? "" : moe("experts") + " × " + moe("expert_width"), is_dense ? "" : moe("top_k"),
         std::to_string(group.runs.size()), StepsDone(group),
         rates.empty() ? "" : HumanCount(rates[rates.size() / 2]),
         MeanAndSpread(group.Finals(in_bytes ? "valid_bits_per_byte" : "valid_loss"))});
  }
  // The result goes second, where a narrow screen still shows it.
  for (auto& row : rows) std::rotate(row.begin() + 1, row.end() - 1, row.end());
  return Table("Runs", Trimmed(rows),
               "A model is given as layers × width. The loss is the latest, or that of the best "
               "step if the run selects one; ± is the standard deviation over seeds.");
}

std::string Scores(const Records& records) {
  return ClassifierScores(records) +
         Table("ImageNet-C", MetricTable(records, "imagenet_c", {"", "adapted"}),
               "Top-1 accuracy in % for each corruption/severity; acc is their mean. For mce, "
               "lower is better. In an adapted column the routers follow the test images.") +
         Table("Zero-shot tasks", MetricTable(records, "zero_shot", {""}),
               "Each figure is multiplied by 100.");
}

std::string Recipes(const Records& records) {
  return WhatDiffers(records) +
         ForEachGroup(records, [](const RunRecord& run) { return Code(run.recipe_text); });
}

}  // namespace starmoe::report
