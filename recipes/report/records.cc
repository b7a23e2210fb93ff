#include "recipes/report/records.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/io/json_file.h"
#include "engine/io/metrics_log.h"
#include "recipes/model/saved_recipe.h"
#include "recipes/probe/probe_files.h"
#include "recipes/recipe/recipe.h"
#include "recipes/study/study.h"
#include "routing/geometry/statistics.h"

namespace starmoe::report {
namespace {

namespace fs = std::filesystem;

bool IsRun(const Path& folder) {
  return fs::exists(folder / kRecipeFile) && fs::exists(folder / kMetricsFile);
}

RunRecord ReadRun(const Path& folder) {
  RunRecord run;
  if (IsRun(folder)) {
    run = {ReadCompletedRecipe(folder), ReadFile(folder / kRecipeFile)};
    run.inputs = ReadInputs(folder);
  }
  Path probes = folder / kProbesFile;
  VisitLoggedSteps(folder, [&](int64_t step, const Metrics& metrics) {
    for (const auto& [name, value] : metrics.entries()) {
      absl::string_view middle = name;
      int64_t layer = 0;
      if (const double* scalar = std::get_if<double>(&value)) {
        run.curves[name][step] = *scalar;
      } else if (absl::ConsumePrefix(&middle, "router/") && absl::ConsumeSuffix(&middle, "/load") &&
                 absl::SimpleAtoi(middle, &layer) && !metrics.List(name)->empty()) {
        run.loads[layer][step] = *metrics.List(name);
      }
    }
  });
  // The metrics decide, since a run taken back to a checkpoint may have files of later steps.
  if (const auto probed = run.curves.find("probes/tokens"); probed != run.curves.end()) {
    probes = ProbesOfStep(folder, probed->second.rbegin()->first);
  }
  if (fs::exists(probes)) run.probes = ReadJsonObject<Json>(probes);
  return run;
}

std::vector<Path> FoldersIn(const Path& folder) {
  std::vector<Path> folders;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder, unreadable)) {
    if (entry.is_directory()) folders.push_back(entry.path());
  }
  std::ranges::sort(folders);
  return folders;
}

// Before it has results, a study is whatever runs it has so far.
std::vector<RunGroup> ReadArms(const Path& folder, const Json& results, const std::string& prefix) {
  std::vector<RunGroup> groups;
  const auto add = [&](const std::string& name, const std::string& baseline,
                       const std::vector<Path>& runs) {
    RunGroup group{prefix + name, baseline.empty() ? "" : prefix + baseline};
    for (const Path& run : runs) {
      if (IsRun(run) && run.filename().string().starts_with("seed-"))
        group.runs.push_back(ReadRun(run));
    }
    if (!group.runs.empty()) groups.push_back(std::move(group));
  };
  for (const Json& arm : ListAt(results, "arms")) {
    std::vector<Path> runs;
    for (const Json& seed : ListAt(results, "seeds"))
      runs.push_back(folder / TextAt(arm, "name") / ("seed-" + seed.dump()));
    add(TextAt(arm, "name"), TextAt(arm, "baseline"), runs);
  }
  if (!results.is_null()) return groups;
  for (const Path& arm : FoldersIn(folder)) add(arm.filename(), "", FoldersIn(arm));
  return groups;
}

// Names each folder by the last parts of its path, as many as it takes to tell them apart.
std::vector<std::string> ShortNames(const std::vector<Path>& folders) {
  std::vector<Path> left(folders.size()), names(folders.size());
  std::ranges::transform(folders, left.begin(),
                         [](const Path& folder) { return fs::canonical(folder); });
  for (size_t i = 0; i < left.size(); ++i) {
    if (std::ranges::count(left, left[i]) > 1) Reject("{} is named twice", folders[i].string());
  }
  for (bool is_unclear = true; is_unclear;) {
    const std::vector<Path> before = names;
    is_unclear = false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!before[i].empty() && std::ranges::count(before, before[i]) == 1) continue;
      if (!left[i].has_relative_path()) continue;
      is_unclear = true;
      names[i] = names[i].empty() ? left[i].filename() : left[i].filename() / names[i];
      left[i] = left[i].parent_path();
    }
  }
  return {names.begin(), names.end()};
}

bool IsAnotherSeed(const RunGroup& group, const RunRecord& run) {
  const auto is_incidental = [](const ConfigDifference& d) {
    return d.path == "seed" || d.path == "out";
  };
  const auto has_same_seed = [&](const RunRecord& other) {
    return other.Setting("seed") == run.Setting("seed");
  };
  return group.baseline.empty() && !run.Setting("seed").empty() &&
         !group.runs[0].Setting("seed").empty() &&
         std::ranges::none_of(group.runs, has_same_seed) &&
         InputDifferences(group.runs[0].inputs, run.inputs).empty() &&
         std::ranges::all_of(Differences(group.runs[0].recipe, run.recipe), is_incidental);
}

void AddRun(const std::string& name, RunRecord run, std::vector<RunGroup>& groups) {
  auto group =
      std::ranges::find_if(groups, [&](const RunGroup& g) { return IsAnotherSeed(g, run); });
  if (group == groups.end()) {
    group = groups.insert(group, {name});
  } else {
    group->name += ", " + name;
  }
  group->runs.push_back(std::move(run));
}

}  // namespace

std::string RunRecord::Setting(const std::string& key) const {
  const ConfigNode* node = recipe.Find(key);
  return node == nullptr                           ? ""
         : node->kind == ConfigNode::Kind::kScalar ? node->text
                                                   : ToString(*node);
}

double RunRecord::Final(const std::string& metric) const {
  const auto curve = curves.find(metric), best = curves.find("best_step");
  if (curve == curves.end()) return NAN;
  const int64_t step = best == curves.end() ? 0 : std::llround(best->second.rbegin()->second);
  return curve->second.contains(step) ? curve->second.at(step) : curve->second.rbegin()->second;
}

std::vector<double> RunGroup::Finals(const std::string& metric) const {
  std::vector<double> values(runs.size());
  std::ranges::transform(runs, values.begin(),
                         [&](const RunRecord& run) { return run.Final(metric); });
  return values;
}

std::map<double, Estimate> RunGroup::Curve(const std::string& pattern) const {
  std::map<int64_t, std::vector<double>> by_seed;
  for (const RunRecord& run : runs) {
    std::map<int64_t, std::vector<double>> matches;
    for (const auto& [name, curve] : run.curves) {
      if (fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      for (const auto& [step, value] : curve) matches[step].push_back(value);
    }
    for (const auto& [step, values] : matches) by_seed[step].push_back(Summarize(values).mean);
  }
  std::map<double, Estimate> points;
  for (const auto& [step, values] : by_seed) {
    points[static_cast<double>(step)] = {Summarize(values).mean, std::ranges::min(values),
                                         std::ranges::max(values)};
  }
  return points;
}

bool Records::MixesTokenizers() const {
  std::set<uint64_t> tokenizers;
  for (const RunGroup& group : groups) {
    const RunInputs& inputs = group.runs[0].inputs;
    if (inputs.contains(kTokenizerInput)) tokenizers.insert(inputs.at(kTokenizerInput).fingerprint);
  }
  const auto compares_bytes = [](const StudyRecord& study) {
    return TextAt(study.results, "compare") == "valid_bits_per_byte";
  };
  return tokenizers.size() > 1 || std::ranges::any_of(studies, compares_bytes);
}

Records ReadRecords(const std::vector<Path>& folders) {
  for (const Path& folder : folders) {
    if (!fs::is_directory(folder))
      Fail(ErrorCode::kNotFound, "there is no folder {}", folder.string());
  }
  Records records{ShortNames(folders)};
  for (size_t i = 0; i < folders.size(); ++i) {
    const Path& folder = folders[i];
    const std::string& name = records.names[i];
    if (IsRun(folder) || (fs::exists(folder / kProbesFile) && !fs::exists(folder / kStudyFile))) {
      AddRun(name, ReadRun(folder), records.groups);
      continue;
    }
    const Json results =
        fs::exists(folder / kStudyFile) ? ReadJsonObject<Json>(folder / kStudyFile) : Json();
    std::vector<RunGroup> arms = ReadArms(folder, results, folders.size() > 1 ? name + "/" : "");
    if (arms.empty() && results.is_null()) {
      Reject("{} is no run, study or probe: it has no {}, {} or {}", folder.string(), kMetricsFile,
             kStudyFile, kProbesFile);
    }
    std::ranges::move(arms, std::back_inserter(records.groups));
    if (!results.is_null()) records.studies.push_back({name, results});
  }
  return records;
}

}  // namespace starmoe::report
