#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Which output of a head stands for each of a data set's labels. The functions give an output for
// each label, or nothing if that cannot be told.

namespace starmoe {

// An exact spelling comes first, then one in another letter case or of the same number. No two
// labels share an output, and a name that two outputs have matches neither.
std::vector<int32_t> MatchNames(const std::vector<std::string>& data,
                                const std::vector<std::string>& head);

// Labels match by name. If no name is shared, whole numbers are the outputs' own. Failing that, as
// many labels as outputs go in order, if the outputs have no names or the labels are ImageNet's
// synsets.
std::vector<int32_t> MatchLabels(const std::vector<std::string>& data,
                                 const std::vector<std::string>& head);

// Whether these are ImageNet's 1,000 synsets or more, which every published head has in order.
bool IsImagenet(const std::vector<std::string>& labels);

// Whether the outputs are only numbered, as LABEL_0, LABEL_1 or 0, 1 are.
bool IsUnnamed(const std::vector<std::string>& head);

// If all are numbers they are sorted by value, and otherwise left as they are.
std::vector<std::string> InNumericOrder(std::vector<std::string> labels);

// Whether the names are in order as a person sorts them: a9, a10, B, and not B, a10, a9. Only then
// do torchvision and timm agree on the order of class folders.
bool IsInNaturalOrder(const std::vector<std::string>& labels);

}  // namespace starmoe
