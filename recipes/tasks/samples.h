#pragma once

#include "data/text/token_loader.h"
#include "layers/models/model.h"

namespace starmoe {

// The texts or images that a probe draws its tokens from. They can be passed through one model
// again and again, in any grouping.
struct Sources {
  struct Loss {
    double sum;
    double terms;  // A text's predicted tokens, or 1 for a labelled example.
  };
  enum class Scored : bool { kNo, kYes };

  std::vector<int64_t> lengths;  // Each source's tokens.
  bool have_targets = true;

  // Makes one pass, in which the layers see these sources' tokens end to end. Gives each one's
  // loss, if it is scored.
  std::function<std::vector<Loss>(std::span<const int64_t> sources, RouteDriver& driver, Scored)>
      run;

  int64_t count() const { return std::ssize(lengths); }
};

// Asks for so many sources; or if that is 0, for as many as it takes to have the tokens.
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
  enum class Order {
    kByTopic,  // Sources are drawn at random, and routes are read from the start.
    kByClass,  // Both take a random order, since the first samples may all have one label.
    kChosen,   // Both take the samples as they come.
  };

  int64_t count = 0;
  Order order = Order::kByTopic;
  bool have_targets = true;
  std::function<TokenBatch(int64_t sample)> tokens;

  // This is Sources::run, for a given model.
  std::function<std::vector<Sources::Loss>(const Model& model, std::span<const int64_t> samples,
                                           RouteDriver& driver, Sources::Scored)>
      run;
};

// Always draws the same samples.
Sources DrawSources(const Model& model, const Samples& samples, SourceBudget budget);

// Sees one layer of one sample: the sample's tokens, the router's fp32 input [T,D] and its routing.
using RouteReader = std::function<void(const TokenBatch& sample, const Tensor& x, const Routing&)>;

// Routes about so many tokens, one sample at a time. Every rank calls it and sees them all.
void ReadRoutes(const Model& model, const Samples& samples, int64_t tokens,
                const RouteReader& read);

}  // namespace starmoe
