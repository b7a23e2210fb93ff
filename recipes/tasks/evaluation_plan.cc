#include "recipes/tasks/evaluation_plan.h"

#include <cmath>
#include <numeric>

namespace starmoe {

void EvaluationConfig::Describe(Fields& f) {
  device.Describe(f);
  f.Add("limit", limit, "The most examples to score of each task; 0 for all.").AtLeast(0);
  f.Add("seq_len", seq_len, "The context; 0 for the model's.").Between(0, kMostBatchTokens);
  f.Add("memory_gib", memory_gib, "The limit on memory; 0 for what is free.").Between(0, 1e6);
  f.Add("expert_ranks", expert_ranks, "Ranks that share one set of experts.").AtLeast(1);
  f.Add("text_field", text.field, "The field or column with the text, for perplexity.");
  f.Add("encoding", text.encoding, "The encoding of text files and tables.");
  f.Add("no_start_token", no_start_token, "Begin no sample of --data with a start token.");
  f.Add("batch_tokens", batch_tokens, "Tokens in one forward pass.").Between(1, kMostBatchTokens);
  f.Add("batch_size", batch_size, "Examples at a time, over all ranks.").Between(1, 1 << 12);
  f.Choice("split", split, {"train", "dev", "test"}, "The split of a GLUE task.");
  f.Add("label_column", label_column, "A table's column of labels.");
  f.Add("classes", classes, "A file that names the head's outputs.").AsPath();
  f.Add("skip_broken", skip_broken, "Leave out images that are broken.");
  f.Add("adapt", adapt, "Score again while routers adapt.");
  f.Add("adapt_rate", adaptation.rate, "The step size of adaptation.").Above(0);
  f.Add("adapt_seed", adaptation.seed, "The seed of the examples' order in adaptation.");
  f.Add("adapt_carry", adapt_carry, "Carry the routers' state from each set on to the next.");
  for (const char* key : {"adapt_rate", "adapt_seed", "adapt_carry"}) {
    f.Require(adapt || !f.Gives(key), key, "has no effect without --adapt");
  }
}

Statistic MeanOf(std::string name, std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {std::move(name), mean, count > 1 ? std::sqrt(squares / (count - 1) / count) : NAN};
}

}  // namespace starmoe
