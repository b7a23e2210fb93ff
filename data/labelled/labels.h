#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "data/labelled/rows.h"

// These turn the spellings of labels into targets. Spellings that differ only in letter case, or
// that are the same number, are one label.

namespace starmoe {

// What all spellings of a label share. Numbers sort first.
using LabelKey = std::variant<double, std::string>;
LabelKey KeyOfLabel(const std::string& label);

// Reads a label as an index from 0 to outputs - 1; nothing if it is not one.
std::optional<int32_t> OutputNumberedBy(const std::string& label, int64_t outputs);

// Whether every label is -1, which is how the hub hides those of a test set.
bool LabelsAreHidden(const std::vector<Row>& rows);

// The labels that occur, each in its commonest spelling: numbers by value, then words. Rejects one
// that looks like a value or like a missing label, unless it is `declared`. Spellings of one label
// that are both declared stay apart.
std::vector<std::string> LabelsIn(const std::vector<Row>& rows,
                                  const std::vector<std::string>& declared);

// Whether the rows give outputs of this head by number, rather than by name.
bool NumbersOutputs(const std::vector<Row>& rows, const std::vector<std::string>& head);

// These reject a row without a label, or with one that does not fit; `advice` ends that message.
void SetClassTargets(std::vector<Row>& rows, const std::vector<std::string>& labels,
                     std::string_view advice = "");
void SetValueTargets(std::vector<Row>& rows);

}  // namespace starmoe
