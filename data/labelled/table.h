#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/labelled/labelled_texts.h"
#include "engine/base/file.h"

namespace starmoe {

struct TableColumns {
  std::vector<std::string> texts = {"text"};  // One, or two for pairs.
  std::string label = "label";
  bool regression = false;
  std::string encoding = "utf-8";
};

enum class Targets : bool { kOptional, kRequired };

// How a table's labels relate to the known ones.
enum class Known {
  kAll,      // The table may have no others. If none is known, it has those that occur, sorted.
  kOutputs,  // The known labels are a head's outputs, which the table gives by name or number.
  kSome,     // The table has those that occur. Known ones are classes, whatever they look like.
};

// Reads a user's own CSV, TSV, JSON-lines or Parquet files.
LabelledTexts ReadTable(const std::vector<Path>& files, const TableColumns& columns,
                        Targets targets, const std::vector<std::string>& known_labels = {},
                        Known known = Known::kAll);

// A TSV of ids and predictions, which are class indices or values.
std::string TablePredictions(const LabelledTexts& texts, std::span<const double> predictions);

}  // namespace starmoe
