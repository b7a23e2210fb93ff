#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "recipes/tasks/samples.h"
#include "routing/geometry/routed_tokens.h"

namespace starmoe {

// A model under study, and its data. Rank 0 alone decides what to run, and the others follow with
// idle passes, because they may hold experts. So a result does not depend on how many ranks there
// are.
class Subject {
 public:
  Subject(const Model& model, const Sources& sources) : model_(model), sources_(sources) {}

  // Every rank calls this and gets what `work` returns, but only rank 0 runs it. The methods that
  // use the model are for `work` alone.
  std::string Lead(const std::function<std::string()>& work) const;

  const Model& model() const { return model_; }
  const Sources& sources() const { return sources_; }

  std::vector<int64_t> AllSources() const;

  // Cuts the `chosen` sources into batches of one pass each.
  std::vector<std::span<const int64_t>> Batches(std::span<const int64_t> chosen) const;

  std::vector<Sources::Loss> Run(std::span<const int64_t> batch, RouteDriver driver,
                                 Sources::Scored scored) const;

  // Passes all sources through the model. `watch` sees each layer of each pass, and the number of
  // tokens in the passes before it.
  using Watch = std::function<void(std::span<const int64_t> batch, int64_t tokens_before,
                                   const Tensor& x, const Routing& routing)>;
  void WatchAll(const Watch& watch) const;

  // Keeps about `budget` of the tokens, and the same ones in each of `layers`, in one WatchAll.
  std::map<int64_t, geometry::RoutedTokens> KeepTokens(std::span<const int64_t> layers,
                                                       int64_t budget, uint64_t seed) const;

  // Takes and gives [n,D].
  std::vector<float> RunExpert(int64_t layer, int32_t expert, std::span<const float> inputs) const;

 private:
  // Returns rank 0's order on every rank.
  int64_t Share(int64_t order) const;
  void Follow() const;

  const Model& model_;
  const Sources& sources_;
};

// Says that the model has diverged, unless the layer's values were found to be finite.
void RequireFinite(bool is_finite, int64_t layer);

}  // namespace starmoe
