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

// What a table's labels have to do with the known ones.
enum class Known {
  kAll,      // It may have no other. If none is known, its labels are those that occur, sorted.
  kOutputs,  // They are a head's, which it may give by name or by number.
  kSome,     // It has those that occur. The known ones are classes, whatever they look like.
};

// A user's own CSV, TSV, JSON-lines or Parquet files.
LabelledTexts ReadTable(const std::vector<Path>& files, const TableColumns& columns,
                        Targets targets, const std::vector<std::string>& known_labels = {},
                        Known known = Known::kAll);

// A TSV of ids and predictions, which are like targets.
std::string TablePredictions(const LabelledTexts& texts, std::span<const double> predictions);

}  // namespace starmoe
