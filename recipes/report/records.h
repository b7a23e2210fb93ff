#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/config/node.h"
#include "recipes/model/run_inputs.h"
#include "recipes/report/json_fields.h"

namespace starmoe::report {

// The results of one run, or of one `starmoe probe`, which fills only `probes`.
struct RunRecord {
  ConfigNode recipe;
  std::string recipe_text;
  std::map<std::string, std::map<int64_t, double>> curves;  // [metric][step]
  Loads loads;
  Json probes;  // The latest probes; null if there are none.
  RunInputs inputs;

  std::string Setting(const std::string& key) const;  // Empty if the key is absent.

  // The metric at the run's best step if it selects one, and otherwise the last; NaN if absent.
  double Final(const std::string& metric) const;
};

// Runs that differ only in their seeds.
struct RunGroup {
  std::string name;
  std::string baseline;  // The group that its study compares it with; empty outside a study.
  std::vector<RunRecord> runs;

  std::vector<double> Finals(const std::string& metric) const;

  // Each step's mean over the seeds, with their least and greatest. In each run, the metrics that
  // match the glob are averaged.
  std::map<double, Estimate> Curve(const std::string& pattern) const;
};

struct StudyRecord {
  std::string name;
  Json results;
};

struct Records {
  std::vector<std::string> names;  // The folders' short names.
  std::vector<RunGroup> groups;
  std::vector<StudyRecord> studies;

  bool HasOneRun() const { return groups.size() == 1 && groups[0].runs.size() == 1; }
  // Whether the language models have different tokenizers, so their losses are not comparable.
  bool MixesTokenizers() const;
};

// Rejects a folder that holds no run, study or probe.
Records ReadRecords(const std::vector<Path>& folders);

}  // namespace starmoe::report
