#pragma once

#include <string>
#include <vector>

#include "data/glue/rows.h"

// From labels as they are spelled to targets. Spellings that differ only in letter case, or that
// are the same number, are one label.

namespace starmoe {

// Whether every label is -1, which is how the hub hides those of a test set.
bool LabelsAreHidden(const std::vector<Row>& rows);

// The labels that occur, each in its commonest spelling: numbers by value, then words.
std::vector<std::string> LabelsIn(const std::vector<Row>& rows);

// These reject a row without a label, or with one that does not fit.
void SetClassTargets(std::vector<Row>& rows, const std::vector<std::string>& labels);
void SetValueTargets(std::vector<Row>& rows);

}  // namespace starmoe
