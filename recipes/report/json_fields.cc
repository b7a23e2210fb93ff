#include "recipes/report/json_fields.h"

namespace starmoe::report {
namespace {

double AsNumber(const Json& value) { return value.is_number() ? value.get<double>() : NAN; }

}  // namespace

const Json& Member(const Json& object, std::string_view key) {
  static const Json nothing;
  return object.contains(key) ? object[key] : nothing;
}

const Json& ListAt(const Json& object, std::string_view key) {
  static const Json empty = Json::array();
  return Member(object, key).is_array() ? object[key] : empty;
}

double NumberAt(const Json& object, const std::string& key) {
  return AsNumber(Member(object, key));
}

std::vector<double> NumbersAt(const Json& object, const std::string& key) {
  std::vector<double> numbers;
  for (const Json& value : ListAt(object, key)) numbers.push_back(AsNumber(value));
  return numbers;
}

std::string TextAt(const Json& object, const std::string& key) {
  const Json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : value.is_number() ? value.dump() : "";
}

Estimate EstimateAt(const Json& object, const std::string& name) {
  std::vector<double> interval = NumbersAt(object, name + "_interval");
  if (interval.size() != 2 || std::isnan(interval[0] + interval[1])) interval = {NAN, NAN};
  return {NumberAt(object, name), interval[0], interval[1]};
}

}  // namespace starmoe::report
