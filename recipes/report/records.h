#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/base/file.h"
#include "engine/config/node.h"
#include "recipes/model/run_inputs.h"
#include "recipes/report/json_fields.h"

namespace starmoe::report {

// What is left of one run, or of one `starmoe probe`, which has only `probes`.
struct RunRecord {
  ConfigNode recipe;
  std::string recipe_text;
  std::map<std::string, std::map<int64_t, double>> curves;  // By metric and step.
  Loads loads;
  Json probes;  // The latest probes; null if there are none.
  RunInputs inputs;

  std::string Setting(const std::string& key) const;  // Empty if there is none.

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

  // Whether the language models have unlike tokenizers, whose losses cannot be set side by side.
  bool MixesTokenizers() const;
};

// Rejects a folder that holds no run, study or probe.
Records ReadRecords(const std::vector<Path>& folders);

}  // namespace starmoe::report
