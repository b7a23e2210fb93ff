#pragma once

#include <string>
#include <vector>

#include "engine/io/safetensors.h"
#include "routing/geometry/probe_config.h"
#include "routing/geometry/routed_tokens.h"

namespace starmoe {

// The name of one of a layer's tensors in a capture, such as layers.3.inputs.
std::string CapturedName(int64_t layer, std::string_view what);

// Whether a tensor is I32 or I64, and an element of such a one.
bool HasIntegers(const StoredTensor& tensor);
int64_t IntegerAt(const StoredTensor& tensor, int64_t index);

// Router inputs, scores and sources that another program has saved. docs/probes.md has the format.
class CaptureFile {
 public:
  static bool IsOne(const Path& path);

  // `top_k` is for a file without routes, and otherwise 0.
  CaptureFile(const Path& path, int64_t top_k);

  // The shape's seq_len is the sources' mean length, and its top_k that of the routes.
  const geometry::ProbedShape& shape() const { return shape_; }
  int64_t sources() const { return source_count_; }
  int64_t tokens() const { return std::ssize(sources_); }

  // Reads about `budget` of one layer's tokens.
  geometry::RoutedTokens Read(int64_t layer, int64_t budget, uint64_t seed) const;

 private:
  const StoredTensor& Get(int64_t layer, const std::string& name, int64_t cols,
                          bool integers) const;
  void ReadSources();
  int64_t MeanRouteLength(int64_t layer) const;
  bool HasRoutes(int64_t layer) const;
  geometry::Route StoredRoute(int64_t layer, int64_t token, std::span<const float> scores) const;

  SafetensorsFile file_;
  geometry::ProbedShape shape_{};
  std::vector<int32_t> sources_;  // Renumbered from 0, in ascending order.
  int64_t source_count_ = 0;
  int64_t longest_route_ = 0;
};

}  // namespace starmoe
