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

using LoadExamples = std::function<ClassifierInput(std::span<const Examples::Draw>)>;

LoadExamples RandomTexts(const Random& random, int64_t seq_len, int64_t vocab_size) {
  return [=](std::span<const Examples::Draw> draws) -> ClassifierInput {
    const int64_t count = std::ssize(draws);
    return {std::vector(count, seq_len),
            RandomTokens(random, draws.front().position * seq_len, count * seq_len, vocab_size),
            std::vector<int32_t>(count * seq_len)};
  };
}

// The images are windows on one run of noise, as drawing each would take longer than a GPU's step.
LoadExamples RandomImages(const Random& random, const ImageConfig& image) {
  constexpr int64_t kWindows = 4099;
  const int64_t area = image.size * image.size;
  std::vector<int32_t> noise(area + kWindows);
  for (size_t i = 0; i < noise.size(); ++i)
    noise[i] = static_cast<int32_t>(random.Bits(i) & 0xffffff);
  return [=](std::span<const Examples::Draw> draws) {
    std::vector<int32_t> pixels;
    pixels.reserve(draws.size() * area);
    for (const Examples::Draw& draw : draws) {
      const auto window = noise.begin() + draw.position % kWindows;
      pixels.insert(pixels.end(), window, window + area);
    }
    return ClassifierInput::OfImages(std::move(pixels), image);
  };
}

}  // namespace

void SettleWithoutData(Recipe& recipe) {
  ModelConfig& model = recipe.model;
  model.vocab_size = KnownVocabSize(recipe);
  if (model.vocab_size == 0) model.vocab_size = kDefaultVocabSize;
  if (model.IsEncoder() && model.labels.empty()) model.labels = {"0", "1"};
}

RunData RandomData(const Recipe& recipe) {
  const int64_t seq_len = recipe.data.seq_len, size = recipe.train.micro_batch_size;
  const Random random(recipe.seed, "random data");
  const auto tokens = [=, vocab_size = recipe.model.vocab_size](int64_t first, int64_t count) {
    const auto ids = RandomTokens(random, first * seq_len, count * seq_len + 1, vocab_size);
    return TokenBatch{{ids.begin(), ids.end() - 1}, {ids.begin() + 1, ids.end()}};
  };
  Examples examples{.size = size};
  for (int64_t i = 0; i < size; ++i) examples.targets.push_back(static_cast<double>(i % 2));
  examples.load = recipe.model.family == Family::kVit
                      ? RandomImages(random, recipe.model.image)
                      : RandomTexts(random, seq_len, recipe.model.vocab_size);
  return {.batches = {seq_len, {size, tokens}, {size, tokens}}, .examples = {examples, examples}};
}

}  // namespace starmoe
