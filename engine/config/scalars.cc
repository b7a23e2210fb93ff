#include "engine/config/scalars.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/error.h"

namespace starmoe {
namespace {

using Kind = ConfigNode::Kind;

[[noreturn]] void RejectType(const ConfigNode& node, const std::string& path, const char* wanted) {
  Reject("{}: {} must be {}, but is '{}'", node.origin, path, wanted, ToString(node));
}

std::string Digits(std::string text) {
  std::erase(text, '_');
  return text;
}

// Insertions, deletions, changes and swaps of neighbours.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1), last(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

void Decode(const ConfigNode& node, const std::string& path, bool& value) {
  const std::string word = absl::AsciiStrToLower(node.text);
  value = word == "true" || word == "yes" || word == "on";
  if (!value && word != "false" && word != "no" && word != "off") {
    RejectType(node, path, "true or false");
  }
}

void Decode(const ConfigNode& node, const std::string& path, int64_t& value) {
  if (absl::SimpleAtoi(Digits(node.text), &value)) return;
  double real = 0;  // 6e4 is a whole number too.
  if (!absl::SimpleAtod(Digits(node.text), &real) || real != std::floor(real) ||
      std::abs(real) > 0x1p53) {
    RejectType(node, path, "a whole number");
  }
  value = static_cast<int64_t>(real);
}

void Decode(const ConfigNode& node, const std::string& path, double& value) {
  if (!absl::SimpleAtod(Digits(node.text), &value) || !std::isfinite(value)) {
    RejectType(node, path, "a number");
  }
}

void Decode(const ConfigNode& node, const std::string& path, std::string& value) {
  if (node.kind != Kind::kScalar) RejectType(node, path, "text");
  value = node.text;
}

ConfigNode Encode(bool value) { return {.kind = Kind::kScalar, .text = value ? "true" : "false"}; }

ConfigNode Encode(int64_t value) { return {.kind = Kind::kScalar, .text = std::to_string(value)}; }

ConfigNode Encode(double value) {
  // PyYAML reads 1e-05 as a string, and 1.0e-05 as a number.
  std::string text = fmt::format("{}", value);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return {.kind = Kind::kScalar, .text = text};
}

ConfigNode Encode(const std::string& value) {
  return {.kind = Kind::kScalar, .text = value, .is_string = true};
}

std::string Suggest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string lower = absl::AsciiStrToLower(std::string(word));
  const auto distance = [&](const std::string& name) { return EditDistance(lower, name); };
  const auto nearest = std::ranges::min_element(candidates, {}, distance);
  if (nearest != candidates.end() && distance(*nearest) <= (lower.size() + 1) / 2) {
    return fmt::format("did you mean '{}'?", *nearest);
  }
  return fmt::format("the choices are {}", fmt::join(candidates, ", "));
}

}  // namespace starmoe
