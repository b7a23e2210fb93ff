#pragma once

#include "data/text/token_loader.h"
#include "layers/models/model.h"

namespace starmoe {

// The samples that a probe has drawn. The probes call each text or image a source, as their
// bootstrap resamples by it. They can be passed through one model again and again, in any grouping.
struct Sources {
  struct Loss {
    double sum;
    double terms;  // A text's predicted tokens, or 1 for a labelled example.
  };
  enum class Scored : bool { kNo, kYes };

  std::vector<int64_t> lengths;  // The number of tokens in each source.
  bool have_targets = true;

  // Makes one pass, in which the layers see these sources' tokens end to end. Gives each one's
  // loss, if it is scored and the pass reaches the end.
  std::function<std::vector<Loss>(std::span<const int64_t> sources, const Pass& pass, Scored)> run;

  int64_t count() const { return std::ssize(lengths); }
};

// Asks for `sources` samples; or if that is 0, for as many as it takes to reach `tokens`.
struct SourceBudget {
  int64_t sources;
  int64_t tokens;

  bool IsMet(int64_t sources_so_far, int64_t tokens_so_far) const {
    return sources > 0 ? sources_so_far >= sources : tokens_so_far >= tokens;
  }
};

// A data set as any task shows it to probes and callbacks. It is bound to no model, so it can be
// opened before the weights are.
struct Samples {
  // How the data set is stored, which decides what must shuffle it.
  enum class StoredOrder {
    kByTopic,  // DrawSources shuffles it, and ReadRoutes starts at its first sample.
    kByClass,  // Both shuffle it, since the first samples may all have one label.
    kChosen,   // Neither does: the samples have been picked already.
  };

  int64_t count = 0;
  StoredOrder order = StoredOrder::kByTopic;
  bool have_targets = true;
  std::function<TokenBatch(int64_t sample)> tokens;

  // This is Sources::run, for a given model.
  std::function<std::vector<Sources::Loss>(const Model& model, std::span<const int64_t> samples,
                                           const Pass& pass, Sources::Scored)>
      run;
};

// Always draws the same samples.
Sources DrawSources(const Model& model, const Samples& samples, SourceBudget budget);

// Takes the first `most` samples in their stored order, or all if that is 0.
Sources SourcesInOrder(const Model& model, Samples samples, int64_t most = 0);

// Sees one layer of one sample: the sample's tokens, the router's fp32 input [T,D] and its routing.
using RouteReader = std::function<void(const TokenBatch& sample, const Tensor& x, const Routing&)>;

// Runs samples, one at a time, until `tokens` have been seen. Every rank calls it and sees them
// all.
void ReadRoutes(const Model& model, const Samples& samples, int64_t tokens,
                const RouteReader& read);

}  // namespace starmoe
