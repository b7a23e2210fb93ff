#include <cmath>

#include "engine/base/random.h"
#include "recipes/run/run_data.h"

namespace starmoe {
namespace {

// By Zipf's law.
std::vector<int32_t> RandomTokens(const Random& random, int64_t first, int64_t count,
                                  int64_t vocab_size) {
  const double span = std::log(static_cast<double>(vocab_size) + 1);
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto id = static_cast<int64_t>(std::expm1(span * random.Uniform(first + i)));
    ids[i] = static_cast<int32_t>(std::max<int64_t>(0, std::min(id, vocab_size - 1)));
  }
  return ids;
}

ClassifierInput RandomInput(const Random& random, const ModelConfig& model, int64_t seq_len,
                            int64_t count) {
  if (model.family == Family::kBert) {
    return {std::vector(count, seq_len), RandomTokens(random, 0, count * seq_len, model.vocab_size),
            std::vector<int32_t>(count * seq_len)};
  }
  std::vector<int32_t> pixels(count * model.image.size * model.image.size);
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = static_cast<int32_t>(random.Bits(i) & 0xffffff);
  return ClassifierInput::OfImages(std::move(pixels), model.image);
}

}  // namespace

RunData RandomData(const Recipe& recipe) {
  const int64_t seq_len = recipe.data.seq_len, size = recipe.train.micro_batch_size;
  const Random random(recipe.seed, "random data");
  const auto tokens = [=, vocab_size = recipe.model.vocab_size](int64_t first, int64_t count) {
    const auto ids = RandomTokens(random, first * seq_len, count * seq_len + 1, vocab_size);
    return TokenBatch{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
  };
  const auto inputs = [=, model = recipe.model](std::span<const Examples::Draw> draws) {
    return RandomInput(random, model, seq_len, std::ssize(draws));
  };
  const Examples examples{.size = size, .targets = std::vector<double>(size), .load = inputs};
  return {.batches = {seq_len, {size, tokens}, {size, tokens}}, .examples = {examples, examples}};
}

}  // namespace starmoe
