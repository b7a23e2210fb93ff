#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/glue/labelled_texts.h"
#include "engine/base/file.h"

namespace starmoe {

struct TableColumns {
  std::vector<std::string> texts = {"text"};  // One, or two for pairs.
  std::string label = "label";
  bool regression = false;
  std::string encoding = "utf-8";
};

enum class Targets : bool { kOptional, kRequired };

// A user's own CSV, TSV, JSON-lines or Parquet files. With `known_labels`, any other is rejected;
// without, the labels are those that occur, sorted.
LabelledTexts ReadTable(const std::vector<Path>& files, const TableColumns& columns,
                        Targets targets, const std::vector<std::string>& known_labels = {});

// A TSV of ids and predictions, which are like targets.
std::string TablePredictions(const LabelledTexts& texts, std::span<const double> predictions);

}  // namespace starmoe
