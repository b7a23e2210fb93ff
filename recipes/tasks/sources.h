#pragma once

#include <functional>
#include <span>
#include <vector>

#include "data/text/token_loader.h"
#include "layers/models/llama.h"
#include "recipes/tasks/examples.h"

namespace starmoe {

// Texts or images that can be passed through one model again and again, in any grouping.
struct Sources {
  struct Loss {
    double sum;
    double terms;  // A text's predicted tokens, or 1 for an example.
  };

  enum class Scored : bool { kNo, kYes };

  std::vector<int64_t> lengths;  // In tokens.
  bool have_targets = true;

  // One pass, in which the layers see these sources' tokens end to end. Gives each one's loss, if
  // it is scored.
  std::function<std::vector<Loss>(std::span<const int64_t> sources, RouteDriver& driver, Scored)>
      run;

  int64_t count() const { return std::ssize(lengths); }
};

// So many sources; or if that is 0, as many as it takes to have the tokens.
struct SourceBudget {
  int64_t sources;
  int64_t tokens;

  bool IsMet(int64_t sources_so_far, int64_t tokens_so_far) const {
    return sources > 0 ? sources_so_far >= sources : tokens_so_far >= tokens;
  }
};

// Each text is one sequence. A target of -1 is not predicted.
Sources TextSources(const Llama& model, std::vector<TokenBatch> texts);

// These two draw in a fixed random order, since a set may be sorted by topic or class.
Sources SampleSources(const Llama& model, int64_t samples,
                      const std::function<TokenBatch(int64_t)>& sample, SourceBudget budget);
Sources ExampleSources(const Classifier& model, const Examples& examples, SourceBudget budget);

}  // namespace starmoe
