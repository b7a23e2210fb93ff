#include "recipes/report/probe_summary.h"

#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace starmoe::report {
namespace {

std::string Plain(const Json& object, const std::string& name) {
  const double value = NumberAt(object, name);
  return std::isnan(value) ? "" : fmt::format("{:.3f}", value);
}

std::string Percent(double share) {
  return std::isnan(share) ? "" : fmt::format("{:.0f}%", 100 * share);
}

std::string BesideNull(const Json& layer, const std::string& name) {
  const std::string value = Plain(layer, name);
  return value.empty() ? "" : fmt::format("{} ({})", value, Plain(layer, name + "_null"));
}

std::string Ranged(const Json& object, const std::string& name) {
  const Estimate estimate = EstimateAt(object, name);
  return WithInterval(estimate.value, estimate.low, estimate.high);
}

std::string Signed(const Json& object, const std::string& name) {
  return WithInterval(NumberAt(object, name), NAN, NAN);
}

const Json& AtPosition(const Json& layer, const char* list, const std::string& position) {
  for (const Json& entry : ListAt(layer, list)) {
    if (TextAt(entry, "position") == position) return entry;
  }
  return Member(layer, "");
}

}  // namespace

std::string ProbeScale(const Json& probes) {
  std::string subject =
      probes.contains("step") ? "At step " + TextAt(probes, "step") : TextAt(probes, "model");
  for (const Json& change : ListAt(probes, "overrides")) {
    if (change.is_string()) subject += " " + change.get<std::string>();
  }
  const Json& data = ListAt(probes, "data");
  if (!data.empty() && data[0].is_string()) {
    subject += " on " + data[0].get<std::string>() +
               (data.size() > 1 ? fmt::format(" and {} more", data.size() - 1) : "");
  }
  return fmt::format(
      "{}: {} tokens for each layer, from {} sources of which {} are held out of the fit; "
      "subspaces of rank {} in a width of {}.",
      subject, TextAt(probes, "tokens"), TextAt(probes, "sources"),
      TextAt(probes, "measured_sources"), TextAt(probes, "basis_rank"), TextAt(probes, "width"));
}

TextTable LayerTable(const Json& probes) {
  TextTable rows = {{"layer", "eligible", "ESSI (null)", "affine (null)", "outputs (null)",
                     "coherence", "leader damage", "follower damage", "altered"}};
  for (const Json& layer : ListAt(probes, "layers")) {
    rows.push_back({TextAt(layer, "layer"),
                    TextAt(layer, "eligible_experts") + " of " +
                        TextAt(layer.contains("experts") ? layer : probes, "experts"),
                    BesideNull(layer, "essi"), BesideNull(layer, "affine_essi"),
                    BesideNull(layer, "output_essi"), Plain(layer, "coherence"),
                    Signed(layer, "leader_damage"), Signed(layer, "follower_damage"),
                    Percent(NumberAt(layer, "damage_coverage"))});
  }
  return rows;
}

TextTable FactorialTable(const Json& probes) {
  TextTable rows = {
      {"layer", "j", "A actual", "A alt", "T s", "T r", "D [95%]", "p", "novelty", "gain"}};
  for (const Json& layer : ListAt(probes, "layers")) {
    for (const Json& listed :
         ListAt(layer, ListAt(layer, "factorial").empty() ? "frozen_route" : "factorial")) {
      const std::string j = TextAt(listed, "position");
      const double p = NumberAt(listed, "d_p_holm");
      rows.push_back({TextAt(layer, "layer"), j, Signed(listed, "a_actual"),
                      Signed(listed, "a_alt"), Signed(listed, "t_s"), Signed(listed, "t_r"),
                      Ranged(listed, "d"),
                      std::isnan(p) ? ""
                      : p < 1e-3    ? "< 0.001"
                                    : fmt::format("{:.3f}", p),
                      Plain(listed, "novelty_percentile"),
                      Signed(AtPosition(layer, "frozen_route", j), "gain")});
    }
  }
  return rows;
}

TextTable SensitivityTable(const Json& probes) {
  TextTable rows = {{"variant", "A actual [95%]", "D [95%]", "entries", "tokens used"}};
  for (const auto& [name, list] : {std::pair("as above", "factorial"),
                                   {"raw gain", "factorial_raw_gain"},
                                   {"nearest residual", "factorial_nearest"},
                                   {"strict caliper", "factorial_caliper"}}) {
    const Json& macro = Member(Member(probes, "macro"), list);
    if (macro.is_null()) continue;
    double coverage = 0, entries = 0;
    for (const Json& layer : ListAt(probes, "layers")) {
      for (const Json& entry : ListAt(layer, list)) {
        coverage += std::max(0.0, NumberAt(entry, "coverage"));
        ++entries;
      }
    }
    rows.push_back({name, Ranged(macro, "a_actual"), Ranged(macro, "d"), TextAt(macro, "d_cells"),
                    Percent(coverage / entries)});
  }
  return rows;
}

TextTable RedundancyTable(const Json& probes) {
  TextTable rows = {{"layer"}};
  for (const Json& layer : ListAt(probes, "layers")) {
    const Json& correlations = Member(Member(layer, "redundancy"), "rank_correlation");
    if (!correlations.is_object()) continue;
    if (rows.size() == 1) {
      for (const auto& entry : correlations.items()) rows[0].push_back(entry.key());
    }
    std::vector<std::string> row = {TextAt(layer, "layer")};
    for (size_t c = 1; c < rows[0].size(); ++c) row.push_back(Plain(correlations, rows[0][c]));
    rows.push_back(row);
  }
  return rows;
}

TextTable UnmeasuredTable(const Json& probes) {
  TextTable rows = {{"where", "what", "why"}};
  const auto add = [&](const std::string& place, const Json& entry, const std::string& list) {
    std::map<std::string, std::vector<std::string>> by_reason;
    const Json& reasons = Member(entry, "unmeasured");
    for (const auto& [name, why] : reasons.items()) {
      if (!name.ends_with("_null")) by_reason[TextAt(reasons, name)].push_back(name);
    }
    for (const auto& [why, names] : by_reason) {
      const std::string what =
          list.empty() || names[0].ends_with("_interval") ? absl::StrJoin(names, ", ") : list;
      const auto same = std::ranges::find_if(
          rows, [&, &why = why](const auto& row) { return row[1] == what && row[2] == why; });
      if (same == rows.end()) {
        rows.push_back({place, what, why});
      } else {
        same->front() += "; " + place;
      }
    }
  };
  for (const Json& layer : ListAt(probes, "layers")) {
    const std::string place = "layer " + TextAt(layer, "layer");
    add(place, layer, "");
    for (const char* list : {"naive", "factorial", "factorial_caliper", "frozen_route"}) {
      for (const Json& entry : ListAt(layer, list))
        add(place + ", j = " + TextAt(entry, "position"), entry, list);
    }
    if (Member(layer, "audit_passed") == false) {
      rows.push_back(
          {place, "coherence, factorial",
           "not to be trusted: the audit by SVD differs by " + TextAt(layer, "audit_error")});
    }
  }
  return rows;
}

std::string ProbeSummary(const Json& probes) {
  std::string text = ProbeScale(probes) + "\n\n" + Markdown(LayerTable(probes));
  if (const TextTable entries = FactorialTable(probes); entries.size() > 1)
    text += "\n" + Markdown(entries);
  if (const TextTable scores = RedundancyTable(probes); scores.size() > 1) {
    text += "\nRank correlation of each score with the damage of removing an expert:\n\n" +
            Markdown(scores);
  }
  const TextTable missing = UnmeasuredTable(probes);
  for (size_t i = 1; i < missing.size(); ++i) {
    text += fmt::format("{}Not measured: {} ({}): {}\n", i == 1 ? "\n" : "", missing[i][1],
                        missing[i][0], missing[i][2]);
  }
  return text;
}

}  // namespace starmoe::report
