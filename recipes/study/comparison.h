#pragma once

#include <string>
#include <vector>

#include "recipes/run/footprint.h"
#include "recipes/study/statistics.h"
#include "recipes/study/study.h"

namespace starmoe {

// A study's results, read from its run folders once every cell has been run.
class Comparison {
 public:
  explicit Comparison(const Study& study);

  std::string Table() const;  // Markdown.
  std::string Json() const;
  std::string Csv() const;  // A row for each cell.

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

  // In the compared metric, from the arm's baseline, seed by seed.
  Summary Difference(size_t arm) const;
  const std::vector<double>& Compared(size_t arm) const { return results_[arm].values[compared_]; }
  std::vector<Row> SummaryRows() const;
  std::vector<double> MeanOverColumns(const Row& row) const;  // For each seed.
  std::string SummaryTable() const;

  const Study& study_;
  std::vector<std::string> columns_;  // valid_loss, and then the study's metrics.
  size_t compared_;                   // Among those.
  std::vector<Result> results_;       // For each arm.
};

}  // namespace starmoe
