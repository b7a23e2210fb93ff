#include "data/glue/labels.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <variant>

#include "data/tables/cells.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

using Key = std::variant<double, std::string>;  // Numbers sort first.

Key KeyOf(const std::string& label) {
  constexpr double kExactIntegers = 0x1p53;  // Past it, two codes could round to one number.
  const std::optional<double> number = NumberIn(label);
  if (number && std::abs(*number) < kExactIntegers) return *number;
  return Folded(label);
}

void RequireLabel(const Row& row) {
  if (row.label.empty()) Reject("{}: the label is missing", row.location);
}

bool LooksMissing(const std::string& label) {
  const std::string folded = Folded(label);
  return folded == "na" || folded == "n/a" || folded == "#n/a" || folded == "nan" ||
         folded == "null";
}

}  // namespace

bool LabelsAreHidden(const std::vector<Row>& rows) {
  return std::ranges::all_of(rows, [](const Row& row) { return NumberIn(row.label) == -1; });
}

std::vector<std::string> LabelsIn(const std::vector<Row>& rows) {
  struct Uses {
    const Row* first;
    int64_t count = 0;
  };
  std::map<Key, std::map<std::string, Uses>> spellings_by_key;
  for (const Row& row : rows) {
    RequireLabel(row);
    ++spellings_by_key[KeyOf(row.label)].try_emplace(row.label, Uses{&row}).first->second.count;
  }
  std::vector<std::string> labels;
  for (const auto& [key, spellings] : spellings_by_key) {
    const auto& [label, uses] = *std::ranges::max_element(
        spellings, {}, [](const auto& spelling) { return spelling.second.count; });
    for (const auto& [other, other_uses] : spellings) {
      if (other == label) continue;
      Warn("{}: the label {} is read as {}", other_uses.first->location, Shown(other),
           Shown(label));
    }
    if (LooksMissing(label)) {
      Warn("{}: {} is read as a class, not as a missing label", uses.first->location, Shown(label));
    }
    labels.push_back(label);
  }
  return labels;
}

void SetClassTargets(std::vector<Row>& rows, const std::vector<std::string>& labels) {
  // A model's own labels may differ only in case, so an exact spelling comes first.
  std::map<std::string, size_t> by_spelling;
  std::map<Key, size_t> by_key;
  for (size_t i = 0; i < labels.size(); ++i) {
    by_spelling.emplace(labels[i], i);
    by_key.emplace(KeyOf(labels[i]), i);
  }
  for (Row& row : rows) {
    RequireLabel(row);
    if (!by_spelling.contains(row.label)) {
      const auto similar = by_key.find(KeyOf(row.label));
      if (similar == by_key.end()) {
        Reject("{}: the label {} is not one of: {}", row.location, Shown(row.label),
               fmt::join(labels, ", "));
      }
      by_spelling.emplace(row.label, similar->second);
    }
    row.example.target = static_cast<double>(by_spelling.at(row.label));
  }
}

void SetValueTargets(std::vector<Row>& rows) {
  for (Row& row : rows) {
    RequireLabel(row);
    const std::optional<double> value = NumberIn(row.label);
    if (!value) {
      const bool has_comma = row.label.find(',') != std::string::npos;
      Reject("{}: the label {} is not a number{}", row.location, Shown(row.label),
             has_comma ? "; write decimals with a point, and no comma" : "");
    }
    row.example.target = *value;
  }
}

}  // namespace starmoe
