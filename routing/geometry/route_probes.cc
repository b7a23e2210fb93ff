#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <tuple>
#include <utility>

#include "engine/base/jobs.h"
#include "engine/base/portable.h"
#include "routing/geometry/contrasts.h"
#include "routing/geometry/layer_probes.h"
#include "routing/geometry/readings.h"

namespace starmoe::geometry {
namespace {

enum List { kCoherence, kNaive, kFactorial, kRawGain, kNearest, kCaliper };

constexpr std::array kFactorialLists = {kFactorial, kRawGain, kNearest, kCaliper};
constexpr std::array kListNames = {
    "", "naive", "factorial", "factorial_raw_gain", "factorial_nearest", "factorial_caliper"};

std::vector<Statistic> StatisticsOf(List list) {
  if (list == kCoherence) return {{"coherence", 1}};
  if (list == kNaive) return {{"contrast"}};
  std::vector<Statistic> statistics = {{"a_actual"}, {"a_alt"}, {"t_s"}, {"t_r"}, {"d"}};
  if (list == kFactorial) statistics.push_back({"novelty_percentile", 0.5});
  return statistics;
}

std::vector<double> ValuesOf(const Factorial& f) {
  return {f.a_actual, f.a_alt, f.t_s, f.t_r, f.d()};
}

// What one token adds to one entry: values, or if there are none, the reason.
struct Reading {
  List list;
  int64_t position;
  std::vector<double> values;
  Skip skipped = Skip::kUnrouted;
  double weight = 1;
};

// Reads one token.
class TokenReader {
 public:
  TokenReader(const ProbedLayer& layer, const Controls& controls, int64_t positions, int64_t token,
              const Residual& whole)
      : layer_(layer),
        controls_(controls),
        token_(token),
        route_(layer.routed.routes[token].experts),
        positions_(std::min(positions, std::ssize(route_))),
        whole_(whole) {}

  std::vector<Reading> Read() && {
    const auto is_zero = [](float value) { return value == 0; };
    if (route_.empty() || std::ranges::all_of(layer_.routed.Input(token_), is_zero)) {
      SkipAll(Skip::kUnrouted);
    } else if (!controls_.AreEligible(route_)) {
      SkipAll(Skip::kIneligible);
    } else {
      if (layer_.config.Measures("coherence")) ReadRoute();
      if (layer_.config.Measures("factorial")) ReadFactorials();
    }
    return std::move(readings_);
  }

 private:
  void SkipRoute(Skip reason) {
    readings_.push_back({kCoherence, 0, {}, reason});
    for (int64_t j = 1; j <= positions_; ++j) readings_.push_back({kNaive, j, {}, reason});
  }

  void SkipFactorial(int64_t j, Skip reason) {
    for (const List list : kFactorialLists) readings_.push_back({list, j, {}, reason});
  }

  void SkipAll(Skip reason) {
    SkipRoute(reason);
    for (int64_t j = 2; j <= positions_; ++j) SkipFactorial(j, reason);
  }

  // Draws all of the token's controls, or none if any draw fails.
  std::vector<Experts> DrawControls(std::span<const int32_t> replaced, const Experts& avoided,
                                    const Experts& reserved) const {
    std::vector<Experts> drawn;
    for (int64_t m = 0; m < layer_.config.controls; ++m) {
      auto control =
          controls_.Draw(replaced, avoided, reserved, token_ * layer_.config.controls + m);
      if (!control) return {};
      drawn.push_back(std::move(*control));
    }
    return drawn;
  }

  void ReadRoute() {
    const std::vector<Experts> controls = DrawControls(route_, route_, {});
    if (controls.empty()) return SkipRoute(Skip::kNoControl);
    const RouteContrast contrast = RouteContrast::Of(whole_, route_, controls);
    readings_.push_back({kCoherence, 0, {}, Skip::kSaturated, contrast.residual});
    if (contrast.residual >= kSaturated) readings_.back().values = {contrast.control_residual};
    for (int64_t j = 1; j <= positions_; ++j) {
      readings_.push_back({kNaive, j, {}, Skip::kSaturated});
      if (j <= std::ssize(contrast.naive)) readings_.back().values = {contrast.naive[j - 1]};
    }
  }

  Experts EligibleOutside(std::span<const int32_t> excluded) const {
    Experts outside;
    std::ranges::copy_if(controls_.eligible(), std::back_inserter(outside),
                         [&](int32_t e) { return std::ranges::count(excluded, e) == 0; });
    return outside;
  }

  void ReadFactorials() {
    const Experts outside = EligibleOutside(route_);
    const std::span<const float> scores = layer_.routed.Scores(token_);
    for (int64_t j = 2; j <= positions_; ++j) {
      if (outside.empty()) {
        SkipFactorial(j, Skip::kNoRival);
      } else {
        ReadFactorial(j,
                      *std::ranges::max_element(outside, {}, [&](int32_t e) { return scores[e]; }));
      }
    }
  }

  void ReadFactorial(int64_t j, int32_t rival) {
    const int32_t selected = route_[j - 1];
    const std::span<const int32_t> prefix = std::span(route_).first(j - 1);
    Experts avoided = route_;
    avoided.push_back(rival);
    const Residual context = whole_.With(prefix);
    const Gains actual = Gains::Of(context, selected, rival);
    const auto is_saturated = [](const Gains& g) { return g.residual - g.selected < kSaturated; };
    if (is_saturated(actual)) return SkipFactorial(j, Skip::kSaturated);

    std::vector<Gains> controls;
    for (const Experts& control : DrawControls(prefix, avoided, {selected, rival})) {
      controls.push_back(Gains::Of(whole_.With(control), selected, rival));
    }
    if (controls.empty()) return SkipFactorial(j, Skip::kNoControl);
    if (std::ranges::any_of(controls, is_saturated)) return SkipFactorial(j, Skip::kSaturated);

    readings_.push_back({kFactorial, j, ValuesOf(Factorial::Of(actual, controls))});
    readings_.back().values.push_back(
        NoveltyPercentile(context, selected, EligibleOutside(std::span(route_).first(j))));
    readings_.push_back(
        {kRawGain, j, ValuesOf(Factorial::Of(actual, controls, Factorial::Scale::kRaw))});
    const std::array nearest = {NearestControl(actual, controls)};
    readings_.push_back({kNearest, j, ValuesOf(Factorial::Of(actual, nearest))});
    const std::vector<Gains> close = WithinCaliper(actual, controls);
    readings_.push_back({kCaliper, j, {}, Skip::kOutsideCaliper});
    if (!close.empty()) readings_.back().values = ValuesOf(Factorial::Of(actual, close));
  }

  const ProbedLayer& layer_;
  const Controls& controls_;
  int64_t token_;
  const Experts& route_;
  int64_t positions_;
  const Residual& whole_;
  std::vector<Reading> readings_;
};

// The tokens to measure, in a random order.
std::vector<int64_t> MeasuredTokens(const ProbedLayer& layer) {
  std::vector<int64_t> tokens;
  for (const int32_t t : RandomOrder(layer.routed.count(), layer.RandomFor("measured"))) {
    if (layer.split.PlaceOf(layer.routed.sources[t]) >= 0) tokens.push_back(t);
  }
  tokens.resize(std::min(std::ssize(tokens), layer.config.measured_tokens));
  return tokens;
}

Matrix InputsOf(const RoutedTokens& routed, std::span<const int64_t> tokens) {
  Matrix inputs(routed.width, std::ssize(tokens));
  for (int64_t i = 0; i < inputs.cols(); ++i) {
    std::ranges::copy(routed.Input(tokens[i]), inputs.col(i).data());
  }
  return inputs;
}

std::vector<std::vector<Reading>> ReadTokens(const ProbedLayer& layer, const ExpertBases& bases,
                                             const Controls& controls,
                                             std::span<const int64_t> tokens) {
  constexpr int64_t kTokensInJob = 16, kCachedBytes = 64 << 20;
  const int64_t positions = layer.Positions();
  std::vector<std::vector<Reading>> readings(tokens.size());
  RunJobs(CeilDiv(std::ssize(tokens), kTokensInJob), [&](int64_t job) {
    const int64_t first = job * kTokensInJob;
    const auto own = tokens.subspan(first, std::min(kTokensInJob, std::ssize(tokens) - first));
    const std::vector<Matrix> coordinates = bases.Coordinates(InputsOf(layer.routed, own));
    Spans spans(bases);
    for (size_t i = 0; i < own.size(); ++i) {
      spans.ForgetIfAbove(kCachedBytes);
      const Residual whole(spans, coordinates[i]);
      readings[first + i] = TokenReader(layer, controls, positions, own[i], whole).Read();
    }
  });
  return readings;
}

// Checks the residuals of a few whole routes against an SVD.
void Audit(const ProbedLayer& layer, const ExpertBases& bases, const Controls& controls,
           std::vector<int64_t> tokens, Findings& findings) {
  constexpr size_t kAudited = 8;
  constexpr double kTolerance = 1e-6;
  std::erase_if(tokens, [&](int64_t t) {
    const Experts& route = layer.routed.routes[t].experts;
    return route.empty() || !controls.AreEligible(route) ||
           InputsOf(layer.routed, {&t, 1}).isZero(0);
  });
  if (tokens.empty()) {
    return findings.Unmeasured({layer.layer}, "audit_error",
                               "no token has a route of eligible experts");
  }
  tokens.resize(std::min(kAudited, tokens.size()));
  std::vector<double> errors(tokens.size());
  RunJobs(std::ssize(tokens), [&](int64_t i) {
    const Matrix input = InputsOf(layer.routed, {&tokens[i], 1});
    const Experts& route = layer.routed.routes[tokens[i]].experts;
    const Matrix coordinates = bases.Coordinates(input)[0];
    Spans spans(bases);
    errors[i] = std::abs(Residual(spans, coordinates).With(route).share() -
                         bases.ShareOutside(input, route));
  });
  const double error = std::ranges::max(errors);
  findings.At({layer.layer})
      .update({{"audit_error", error}, {"audit_passed", error <= kTolerance}});
}

// Empty readings for the entries that the config asks for.
std::map<std::pair<List, int64_t>, Readings> NewEntries(const ProbedLayer& layer) {
  std::map<std::pair<List, int64_t>, Readings> entries;
  const auto add = [&](List list, int64_t first, int64_t last) {
    for (int64_t j = first; j <= last; ++j) entries.emplace(std::pair(list, j), StatisticsOf(list));
  };
  if (layer.config.Measures("coherence")) {
    add(kCoherence, 0, 0);
    add(kNaive, 1, layer.Positions());
  }
  if (layer.config.Measures("factorial")) {
    for (const List list : kFactorialLists) add(list, 2, layer.Positions());
  }
  return entries;
}

}  // namespace

void ProbeRoutes(const ProbedLayer& layer, const ExpertBases& bases, Findings& findings) {
  Experts eligible = layer.supported;
  std::erase_if(eligible, [&](int32_t e) { return !bases.Has(e); });
  const Controls controls(eligible, layer.fitted.load, layer.RandomFor("controls"));
  std::vector<int64_t> tokens = MeasuredTokens(layer);
  Audit(layer, bases, controls, tokens, findings);

  // Neighbours in this order share the factors of their prefixes.
  std::ranges::stable_sort(tokens, {},
                           [&](int64_t t) { return std::tie(layer.routed.routes[t].experts); });
  const std::vector<std::vector<Reading>> readings = ReadTokens(layer, bases, controls, tokens);
  auto entries = NewEntries(layer);
  for (size_t i = 0; i < tokens.size(); ++i) {
    const int64_t source = layer.split.PlaceOf(layer.routed.sources[tokens[i]]);
    for (const auto& [list, position, values, skipped, weight] : readings[i]) {
      const auto entry = entries.find({list, position});
      if (entry == entries.end()) continue;
      values.empty() ? entry->second.Add(skipped) : entry->second.Add(source, values, weight);
    }
  }
  for (const auto& [key, entry] : entries) {
    entry.Report({layer.layer, kListNames[key.first], key.second}, findings,
                 key.first == kCoherence ? "coherence_" : "");
  }
  if (layer.config.Measures("factorial") && layer.Positions() < 2) {
    ReportEmpty(layer.layer, "factorial", layer.WhyNoPositions(), findings);
  }
}

}  // namespace starmoe::geometry
