#pragma once

#include <string>
#include <vector>

#include "engine/config/fields.h"

namespace starmoe::geometry {

// The sizes that the defaults scale with.
struct ProbedShape {
  std::vector<int64_t> layers;    // The layers with experts, ascending.
  int64_t width, experts, top_k;  // The last two are the largest of any layer.
  int64_t seq_len;
};

// 0 and an empty list stand for defaults that Settled fills in.
struct ProbeConfig {
  std::vector<std::string> measures = {"essi", "output_essi", "coherence", "factorial",
                                       "frozen_route"};
  std::vector<int64_t> layers;
  int64_t tokens = 0;
  int64_t sources = 0;
  int64_t measured_tokens = 0;
  int64_t basis_rank = 0;
  int64_t support = 0;
  int64_t neighbours = 0;
  int64_t anchors = 32;
  int64_t controls = 5;
  int64_t draws = 1000;
  int64_t seed = 0;

  void Describe(Fields& f);

  // Rejects what does not fit the shape.
  ProbeConfig Settled(const ProbedShape& shape) const;

  bool Measures(const std::string& measure) const;
};

}  // namespace starmoe::geometry
