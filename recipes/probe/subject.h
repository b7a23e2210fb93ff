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

  using Batch = std::span<const int64_t>;

  // Cuts the `chosen` sources into batches of one pass each, and groups those into waves, as
  // PassesInWave has them. Each batch may have `copies` of its pass under way, and keep
  // `bytes_per_token` beside them.
  std::vector<std::vector<Batch>> Waves(std::span<const int64_t> chosen, int64_t copies = 1,
                                        int64_t bytes_per_token = 0) const;

  // A batch on its way through the model. A copy goes on from the same layer, on its own.
  struct Walk {
    Batch batch;
    RouteDriver driver = RouteDriver::ForEvaluation();
    Stage stage = {};
    std::vector<Sources::Loss> losses = {};  // Filled at the end, if it is scored.
  };

  // Takes walks that are all before one layer on until they are before `stop`, without scoring
  // them. Finish takes them to the end, and scores them.
  void Advance(std::span<Walk> walks, int64_t stop) const {
    Run(walks, stop, Sources::Scored::kNo);
  }
  void Finish(std::span<Walk> walks) const {
    Run(walks, model_.config().layers, Sources::Scored::kYes);
  }

  // Passes all sources through the layers up to `last_layer`. `watch` sees each layer of each pass,
  // and the number of tokens in the passes before it. One layer's passes come in their order.
  using Watch = std::function<void(Batch batch, int64_t tokens_before, const Tensor& x,
                                   const Routing& routing)>;
  void WatchAll(const Watch& watch, int64_t last_layer = ModelConfig::kMostLayers) const;

  // Keeps about `budget` of the tokens, and the same ones in each of `layers`, and hands each layer
  // to `use` in turn. As many layers share their passes as have room in `most_bytes`, and in the
  // model's spare memory.
  void KeepTokens(
      std::span<const int64_t> layers, int64_t budget, uint64_t seed, int64_t most_bytes,
      const std::function<void(int64_t layer, const geometry::RoutedTokens&)>& use) const;

  // Takes and gives [n,D].
  std::vector<float> RunExpert(int64_t layer, int32_t expert, std::span<const float> inputs) const;

 private:
  void Run(std::span<Walk> walks, int64_t stop, Sources::Scored scored) const;

  // Returns rank 0's order on every rank.
  int64_t Share(int64_t order) const;
  void Follow() const;

  const Model& model_;
  const Sources& sources_;
};

// The host memory that one layer's kept token takes.
int64_t BytesOfKeptToken(const ModelConfig& model);

// Says that the model has diverged, unless the layer's values were found to be finite.
void RequireFinite(bool is_finite, int64_t layer);

}  // namespace starmoe
