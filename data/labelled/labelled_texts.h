#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace starmoe {

struct LabelledText {
  std::string text;
  std::optional<std::string> pair;
  // An index into the set's labels, or for regression the value itself. 0 if there is none.
  double target = 0;
  std::string id;  // The file's id, or else the example's index from 0.
};

struct LabelledTexts {
  std::string name;                 // The name in messages.
  std::vector<std::string> labels;  // Empty for regression.
  bool has_targets = true;          // False for a test file.
  std::vector<LabelledText> examples;
};

}  // namespace starmoe
