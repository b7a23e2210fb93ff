#include "data/labelled/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "data/tables/values.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

struct Spelling {
  const Row* first;
  int64_t count = 0;
};
using Spellings = std::map<std::string, Spelling>;

void RequireLabel(const Row& row) {
  if (row.label.empty()) Reject("{}: the label is missing", row.location);
}

bool LooksMissing(const std::string& label) {
  const std::string folded = Folded(label);
  return folded == "na" || folded == "n/a" || folded == "#n/a" || folded == "nan" ||
         folded == "null" || folded == "<na>";
}

// Whether a label has a fraction, after a point or a comma. "1.0" is a whole number.
bool IsFraction(std::string label) {
  std::ranges::replace(label, ',', '.');
  const std::optional<double> number = NumberIn(label);
  return number && *number != std::floor(*number);
}

// Among 0, 1, 2 and so on, -1 is how the hub marks a row without a label. In -1, 0, 1 it is a
// class.
bool MinusOneMeansMissing(const std::map<LabelKey, Spellings>& labels) {
  return labels.contains(0.) && labels.contains(1.) && labels.contains(2.) &&
         labels.begin()->first == LabelKey(-1.);
}

void RejectIfNoClass(const Row& row, bool minus_one_means_missing) {
  if (IsFraction(row.label)) {
    Reject(
        "{}: the label {} is a decimal; set data.regression=true to predict values, or list the "
        "classes in model.labels",
        row.location, Shown(row.label));
  }
  if (LooksMissing(row.label) || (minus_one_means_missing && NumberIn(row.label) == -1)) {
    Reject(
        "{}: {} looks like a missing label; remove such rows, or if it is a class, list the "
        "classes in model.labels",
        row.location, Shown(row.label));
  }
}

}  // namespace

LabelKey KeyOfLabel(const std::string& label) {
  constexpr double kExactIntegers = 0x1p53;  // Past it, two codes could round to one number.
  const std::optional<double> number = NumberIn(label);
  if (number && std::abs(*number) < kExactIntegers) return *number;
  return Folded(label);
}

std::optional<int32_t> OutputNumberedBy(const std::string& label, int64_t outputs) {
  const double number = NumberIn(label).value_or(-1);
  if (number < 0 || number >= static_cast<double>(outputs) || number != std::floor(number)) {
    return std::nullopt;
  }
  return static_cast<int32_t>(number);
}

bool LabelsAreHidden(const std::vector<Row>& rows) {
  return std::ranges::all_of(rows, [](const Row& row) { return NumberIn(row.label) == -1; });
}

std::vector<std::string> LabelsIn(const std::vector<Row>& rows,
                                  const std::vector<std::string>& declared) {
  std::map<LabelKey, Spellings> spellings_by_key;
  for (const Row& row : rows) {
    RequireLabel(row);
    Spellings& spellings = spellings_by_key[KeyOfLabel(row.label)];
    ++spellings.try_emplace(row.label, Spelling{&row}).first->second.count;
  }
  const std::set<std::string> exactly(declared.begin(), declared.end());
  std::set<LabelKey> declared_keys;
  for (const std::string& label : declared) declared_keys.insert(KeyOfLabel(label));
  const bool minus_one_means_missing = MinusOneMeansMissing(spellings_by_key);

  std::vector<std::string> labels, merges;
  for (const auto& [key, spellings] : spellings_by_key) {
    const auto& [label, commonest] = *std::ranges::max_element(
        spellings, {}, [](const auto& spelling) { return spelling.second.count; });
    if (!declared_keys.contains(key)) RejectIfNoClass(*commonest.first, minus_one_means_missing);
    labels.push_back(label);
    for (const auto& [other, spelling] : spellings) {
      if (other == label) continue;
      if (exactly.contains(label) && exactly.contains(other)) {
        labels.push_back(other);
      } else {
        merges.push_back(fmt::format("{}: the label {} is read as {}", spelling.first->location,
                                     Shown(other), Shown(label)));
      }
    }
  }
  if (!merges.empty()) {
    Warn("{}{}", merges[0],
         merges.size() > 1 ? fmt::format(", and {} more spellings likewise", merges.size() - 1)
                           : "");
  }
  return labels;
}

bool NumbersOutputs(const std::vector<Row>& rows, const std::vector<std::string>& head) {
  const auto is_number = [](const std::string& label) { return NumberIn(label).has_value(); };
  return std::ranges::none_of(head, is_number) && std::ranges::all_of(rows, is_number, &Row::label);
}

void SetClassTargets(std::vector<Row>& rows, const std::vector<std::string>& labels,
                     std::string_view advice) {
  // A model's own labels may differ only in case, so an exact spelling comes first.
  std::map<std::string, size_t> by_spelling;
  std::map<LabelKey, size_t> by_key;
  for (size_t i = 0; i < labels.size(); ++i) {
    by_spelling.emplace(labels[i], i);
    by_key.emplace(KeyOfLabel(labels[i]), i);
  }
  for (Row& row : rows) {
    RequireLabel(row);
    if (!by_spelling.contains(row.label)) {
      const auto similar = by_key.find(KeyOfLabel(row.label));
      if (similar == by_key.end()) {
        Reject("{}: the label {} is not one of: {}{}", row.location, Shown(row.label),
               ListedLabels(labels), advice);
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
