#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "routing/geometry/bootstrap.h"

namespace starmoe::geometry {

using Json = nlohmann::ordered_json;

// A layer itself, or one position in one of its lists, such as `factorial`.
struct Entry {
  int64_t layer;
  std::string list = {};
  int64_t position = 0;

  auto operator<=>(const Entry&) const = default;
};

// Collects what the probes find, in the layout of probes.json.
class Findings {
 public:
  Findings(int64_t measured_sources, int64_t draws, uint64_t seed)
      : bootstrap_(measured_sources, draws, seed) {}

  // The entry's object, which is added if it is new. Entries keep the order in which they came.
  Json& At(const Entry& entry);

  // Sets NAME and NAME_interval. Given the value that would mean no effect, it also sets NAME_p and
  // NAME_p_holm. Holm's method corrects over all entries that share the list and the name.
  void Estimate(const Entry& entry, const std::string& name, const Tally& tally,
                std::optional<double> no_effect);

  // Makes the name null, unless it is there already, and gives the reason under `unmeasured`.
  void Unmeasured(const Entry& entry, const std::string& name, const std::string& why);

  // Returns `layers`, and `macro`, which has each estimate's plain mean over its entries.
  Json Finish() &&;

 private:
  struct Member {
    Entry entry;
    double value;
    std::vector<double> draws;  // Bootstrap draws; none if there is only one source.
    std::optional<double> p;
  };

  using Hypotheses = std::vector<Member>;

  void Correct(const std::string& name, const Hypotheses& hypotheses);

  Bootstrap bootstrap_;
  Json layers_ = Json::array();
  std::map<std::pair<std::string, std::string>, Hypotheses> hypotheses_;  // By list and name.
};

}  // namespace starmoe::geometry
