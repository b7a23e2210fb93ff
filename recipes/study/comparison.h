#pragma once

#include <string>
#include <vector>

#include "recipes/runner/footprint.h"
#include "recipes/study/study.h"
#include "routing/geometry/statistics.h"

namespace starmoe {

// A study's results, read from its run folders once every cell has been run.
class Comparison {
 public:
  explicit Comparison(const Study& study);

  std::string Table() const;  // Returns Markdown.
  std::string Json() const;
  std::string Csv() const;  // Returns a row for each cell.

 private:
  struct Result {
    Footprint footprint;
    std::vector<std::vector<double>> values;  // [column][seed]; NaN where there is none.
  };

  // A row of the summary: for each of its columns, the arm that did best there.
  struct Row {
    std::string name;
    std::vector<size_t> arms;
  };

  // Each of these returns a value of the compared metric for each seed.
  const std::vector<double>& Compared(size_t arm) const { return results_[arm].values[compared_]; }
  std::vector<double> MeanOver(const std::vector<size_t>& arms) const;
  std::vector<double> Changes(const Effect& effect) const;
  std::vector<double> Differences(size_t arm) const {
    return Changes({.from = {study_.arms[arm].baseline}, .to = {arm}});
  }

  std::string EffectsTable() const;
  std::vector<Row> SummaryRows() const;
  std::string SummaryTable() const;

  const Study& study_;
  std::vector<std::string> columns_;  // valid_loss, and then the study's metrics.
  size_t compared_;                   // The compared metric's index in columns_.
  std::vector<Result> results_;       // One result for each arm.
};

}  // namespace starmoe
