#include "routing/geometry/probe_config.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/portable.h"

namespace starmoe::geometry {
namespace {

constexpr int64_t kMostTokens = 1 << 28;

// Takes all of a few layers, or else those at a quarter, half and three quarters of the depth.
std::vector<int64_t> UsualLayers(const std::vector<int64_t>& all) {
  const size_t count = all.size();
  if (count <= 4) return all;
  return {all[count / 4], all[count / 2], all[count * 3 / 4]};
}

void Default(int64_t& value, int64_t otherwise) {
  if (value == 0) value = otherwise;
}

}  // namespace

void ProbeConfig::Describe(Fields& f) {
  std::vector<std::string> known = ProbeConfig().measures;
  known.emplace_back("redundancy");
  f.Add("measures", measures, "Which probes to run. There is also redundancy, which is slow.");
  f.Require(!measures.empty(), "measures", "must name a probe");
  for (std::string& measure : measures) {
    absl::AsciiStrToLower(&measure);
    f.Require(std::ranges::count(known, measure) > 0, "measures", "cannot have '{}'; {}", measure,
              Suggest(measure, known));
  }
  f.Add("layers", layers,
        "The layers to probe, counted from 0. Default: all of up to four, and otherwise three.");
  f.Add("tokens", tokens, "The router inputs to keep for each layer; 0 to suit the model.")
      .Between(0, kMostTokens);
  f.Add("sources", sources,
        "The documents or examples to draw those tokens from; 0 for as many as it takes.")
      .Between(0, 1 << 20);
  f.Add("measured_tokens", measured_tokens,
        "The tokens that coherence and the factorial measure; 0 to suit the model.")
      .AtLeast(0);
  f.Add("basis_rank", basis_rank, "The rank of each expert's subspace; 0 to suit the width.")
      .AtLeast(0);
  f.Add("support", support, "The fewest tokens to fit an expert on; 0 for 16 times the rank.")
      .Between(0, kMostTokens);
  f.Add("neighbours", neighbours, "The tokens in a local subspace; 0 for twice the rank.")
      .Between(0, 1 << 14);
  f.Add("anchors", anchors, "Local subspaces for each expert.").Between(1, 1 << 12);
  f.Add("controls", controls, "Load-matched alternatives for each token.").Between(1, 1 << 8);
  f.Add("draws", draws, "The number of bootstrap draws.").Between(100, 100'000);
  f.Add("seed", seed, "The seed of the split, the anchors, the controls and the bootstrap.");
}

bool ProbeConfig::Measures(const std::string& measure) const {
  return std::ranges::count(measures, measure) > 0;
}

ProbeConfig ProbeConfig::Settled(const ProbedShape& shape) const {
  ProbeConfig c = *this;
  if (c.layers.empty()) c.layers = UsualLayers(shape.layers);
  std::ranges::sort(c.layers);
  if (!std::ranges::includes(shape.layers, c.layers)) {
    Reject("the probes' layers ({}) must be different ones among those with experts: {}",
           fmt::join(c.layers, ", "), fmt::join(shape.layers, ", "));
  }
  // A route then spans at most half of the width.
  const int64_t k = shape.top_k;
  Default(c.basis_rank, std::clamp<int64_t>(shape.width / std::max<int64_t>(16, 2 * k), 1, 128));
  if (c.basis_rank >= shape.width) {
    Reject("the probes' basis_rank ({}) must be below the width ({})", c.basis_rank, shape.width);
  }
  Default(c.neighbours, 2 * c.basis_rank);
  Default(c.support, std::max(16 * c.basis_rank, c.neighbours));
  if (c.neighbours <= c.basis_rank || c.neighbours > c.support) {
    Reject("the probes' neighbours ({}) must be above basis_rank ({}) and at most support ({})",
           c.neighbours, c.basis_rank, c.support);
  }
  // An expert with a third of the mean load is still eligible, and a dozen sources are measured.
  const int64_t for_support = CeilDiv(3 * c.support * shape.experts * 5, 4 * k);
  Default(c.tokens,
          std::min(kMostTokens, std::max({int64_t{16384}, for_support, 64 * shape.seq_len})));
  // A token costs the cube of its route's rank.
  const double affordable = 0x1p39 / std::pow(static_cast<double>(k * c.basis_rank), 3);
  Default(c.measured_tokens, static_cast<int64_t>(std::clamp(affordable, 512.0, 4096.0)));
  return c;
}

}  // namespace starmoe::geometry
