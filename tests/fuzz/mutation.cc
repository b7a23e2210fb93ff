#include "tests/fuzz/mutation.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "engine/io/json_file.h"

namespace starmoe {
namespace {

using Json = nlohmann::json;

constexpr std::array kValues = {
    "0",     "-1",          "1",    "2147483647", "4294967296", "9223372036854775807",
    "1e308", "0.5",         "null", "true",       "[]",         "{}",
    "[[]]",  "[-1, 70000]", "\"\"", "\"a\"",      "\"é\""};
constexpr std::array kMarks = {"\n", "\r", "\t", " ",  "\"", "'", ",",    ":",    "[",
                               "{",  "\\", "-",  "&a", "*a", "#", "\xff", "\xc3", "\xef\xbb\xbf"};

void GatherContainers(Json& json, std::vector<Json*>& containers) {
  if (!json.is_structured() || json.empty()) return;
  containers.push_back(&json);
  for (Json& child : json) GatherContainers(child, containers);
}

}  // namespace

std::string Mutate(std::string bytes, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto pick = [&](const auto& items) { return items.at(random() % items.size()); };
  Json json = IsNestedTooDeeply(bytes) ? Json() : Json::parse(bytes, nullptr, false);
  std::vector<Json*> containers;
  GatherContainers(json, containers);
  if (!containers.empty() && random() % 8 != 0) {
    Json& container = *pick(containers);
    const auto place = std::next(container.begin(), static_cast<int>(random() % container.size()));
    if (random() % 4 == 0) {
      container.erase(place);
    } else {
      *place = random() % 8 == 0 ? Json(*pick(containers)) : Json::parse(pick(kValues));
    }
    return json.dump();
  }
  // Headers are where the structure is.
  const size_t at = random() % (std::min<size_t>(bytes.size(), random() % 2 == 0 ? 64 : -1) + 1);
  const size_t length = 1 + random() % 8;
  switch (random() % 7) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      return bytes.erase(at, length);
    case 2:
      return bytes.insert(at, bytes.substr(random() % (bytes.size() + 1), 4 * length));
    case 3:
      return bytes.insert(at, pick(kMarks));
    case 4: {
      const size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size());
      return bytes.replace(digit, 1, pick(kValues));
    }
    case 5:
      return bytes.replace(at, length, length, random() % 2 == 0 ? '\0' : '\xff');
    default:
      return bytes.replace(at, 1, 1, static_cast<char>(random()));
  }
}

}  // namespace starmoe
