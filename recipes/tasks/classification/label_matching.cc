#include "recipes/tasks/classification/label_matching.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "data/labelled/labels.h"
#include "data/tables/values.h"
#include "data/vision/image_set.h"

namespace starmoe {
namespace {

using Names = std::vector<std::string>;

constexpr int32_t kNoOutput = -1, kSeveralOutputs = -2;

bool IsNumber(const std::string& label) { return NumberIn(label).has_value(); }

// Gives each label its output, kNoOutput or kSeveralOutputs.
std::vector<int32_t> LookUpNames(const Names& data, const Names& head) {
  std::map<std::string, int32_t> by_spelling;
  std::map<LabelKey, int32_t> by_key;
  const auto add = [](auto& outputs, const auto& name, int32_t output) {
    const auto [entry, is_new] = outputs.emplace(name, output);
    if (!is_new) entry->second = kSeveralOutputs;
  };
  for (int32_t i = 0; i < std::ssize(head); ++i) {
    add(by_spelling, head[i], i);
    add(by_key, KeyOfLabel(head[i]), i);
  }
  std::vector<int32_t> outputs;
  for (const std::string& label : data) {
    const auto exact = by_spelling.find(label);
    const auto similar = by_key.find(KeyOfLabel(label));
    outputs.push_back(exact != by_spelling.end() ? exact->second
                      : similar != by_key.end()  ? similar->second
                                                 : kNoOutput);
  }
  return outputs;
}

std::vector<int32_t> IfOneToOne(const std::vector<int32_t>& outputs) {
  const std::set distinct(outputs.begin(), outputs.end());
  if (distinct.size() < outputs.size() || distinct.empty() || *distinct.begin() < 0) return {};
  return outputs;
}

}  // namespace

std::vector<int32_t> MatchNames(const Names& data, const Names& head) {
  return IfOneToOne(LookUpNames(data, head));
}

std::vector<int32_t> MatchLabels(const Names& data, const Names& head) {
  std::vector<int32_t> outputs = LookUpNames(data, head);
  if (data == head) {  // Even if a name is repeated.
    std::iota(outputs.begin(), outputs.end(), 0);
    return outputs;
  }
  if (std::ranges::count(outputs, kNoOutput) < std::ssize(data)) return IfOneToOne(outputs);

  if (std::ranges::none_of(head, IsNumber)) {
    std::ranges::transform(data, outputs.begin(), [&](const std::string& label) {
      return OutputNumberedBy(label, std::ssize(head)).value_or(kNoOutput);
    });
    if (std::ranges::count(outputs, kNoOutput) == 0) return IfOneToOne(outputs);
  }
  if (data.size() != head.size()) return {};
  if (!IsUnnamed(head) && !IsImagenet(data)) return {};
  return MatchNames(data, InNumericOrder(data));
}

bool IsImagenet(const Names& labels) {
  return labels.size() >= 1000 && std::ranges::all_of(labels, IsSynset);
}

bool IsUnnamed(const Names& head) {
  for (size_t i = 0; i < head.size(); ++i) {
    if (head[i] != fmt::format("LABEL_{}", i) && head[i] != std::to_string(i)) return false;
  }
  return true;
}

Names InNumericOrder(Names labels) {
  if (std::ranges::all_of(labels, IsNumber)) std::ranges::stable_sort(labels, {}, NumberIn);
  return labels;
}

bool IsInNaturalOrder(const Names& labels) {
  // Each run of digits is padded to one width, so that text compares as numbers do.
  const auto padded = [](const std::string& label) {
    std::string key;
    for (size_t at = 0; at < label.size();) {
      const size_t digits = std::strspn(&label[at], "0123456789");
      key += digits == 0 ? label.substr(at, 1) : fmt::format("{:0>20}", label.substr(at, digits));
      at += std::max<size_t>(digits, 1);
    }
    return absl::AsciiStrToLower(key);
  };
  return std::ranges::is_sorted(labels, {}, padded);
}

}  // namespace starmoe
