#pragma once

// Results files are read leniently: what is missing, null or of another type reads as null, NaN or
// empty, and so is not shown.

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>
#include <vector>

#include "recipes/report/charts.h"

namespace starmoe::report {

using Json = nlohmann::ordered_json;

inline double AsNumber(const Json& value) { return value.is_number() ? value.get<double>() : NAN; }

inline const Json& Member(const Json& object, std::string_view key) {
  static const Json nothing;
  return object.contains(key) ? object[key] : nothing;
}

inline const Json& ListAt(const Json& object, std::string_view key) {
  static const Json empty = Json::array();
  return Member(object, key).is_array() ? object[key] : empty;
}

inline double NumberAt(const Json& object, const std::string& key) {
  return AsNumber(Member(object, key));
}

inline std::vector<double> NumbersAt(const Json& object, const std::string& key) {
  std::vector<double> numbers;
  for (const Json& value : ListAt(object, key)) numbers.push_back(AsNumber(value));
  return numbers;
}

inline std::string TextAt(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
}

// Reads the fields NAME and NAME_interval.
inline Estimate EstimateAt(const Json& object, const std::string& name) {
  std::vector<double> interval = NumbersAt(object, name + "_interval");
  if (interval.size() != 2 || std::isnan(interval[0] + interval[1])) interval = {NAN, NAN};
  return {NumberAt(object, name), interval[0], interval[1]};
}

}  // namespace starmoe::report
