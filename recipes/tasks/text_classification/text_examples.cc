#include "data/labelled/labels.h"
#include "engine/base/hash.h"
#include "recipes/tasks/text_classification/text_classification.h"

namespace starmoe {
namespace {

template <typename T>
uint64_t HashOf(const std::vector<T>& values, uint64_t seed) {
  return Hash(std::as_bytes(std::span(values)), seed);
}

uint64_t ContentHash(const LabelledTexts& texts) {
  uint64_t hash = 0;
  for (const LabelledText& example : texts.examples) {
    hash = Hash(example.text, hash);
    if (example.pair) hash = Hash(*example.pair, hash);
    if (!texts.has_targets) continue;
    hash = texts.labels.empty() ? HashOf(std::vector{example.target}, hash)
                                : Hash(texts.labels[static_cast<size_t>(example.target)], hash);
  }
  return hash;
}

Segmented EncodeExample(const LabelledText& example, const Tokenizer& tokenizer, int64_t seq_len,
                        const ModelConfig& model, Tokenizer::SpecialTokens special_tokens) {
  Segmented tokens = tokenizer.EncodeSegments(example.text, example.pair, seq_len, special_tokens);
  if (const int32_t id = std::ranges::max(tokens.ids); id >= model.vocab_size) {
    Reject("the tokenizer gives the id {}, but model.vocab_size is {}", id, model.vocab_size);
  }
  const auto last_segment = static_cast<int32_t>(std::max<int64_t>(0, model.segments - 1));
  for (int32_t& segment : tokens.segments) segment = std::min(segment, last_segment);
  return tokens;
}

}  // namespace

Examples TextExamples(const LabelledTexts& texts, MetricSet metrics, const Tokenizer& tokenizer,
                      int64_t seq_len, const ModelConfig& model, TextReading reading) {
  Examples set{.name = texts.name,
               .size = std::ssize(texts.examples),
               .metrics = metrics,
               .pool = reading.pool};
  if (!texts.labels.empty()) {
    set.outputs = RequireMatch(texts.name, texts.labels, model);
  } else if (!model.IsRegression()) {
    Reject("{} is for regression, but the model's labels are {}", texts.name,
           ListedLabels(model.labels));
  }
  const auto encoded = std::make_shared<std::vector<Segmented>>();
  for (const LabelledText& example : texts.examples) {
    const Segmented& tokens = encoded->emplace_back(
        EncodeExample(example, tokenizer, seq_len, model, reading.special_tokens));
    set.tokens += std::ssize(tokens.ids);
    set.longest = std::max(set.longest, std::ssize(tokens.ids));
    set.fingerprint = HashOf(tokens.ids, set.fingerprint);
    if (!texts.has_targets) continue;
    set.targets.push_back(set.outputs.empty() ? example.target
                                              : set.outputs[static_cast<size_t>(example.target)]);
  }
  set.fingerprint = HashOf(set.targets, set.fingerprint);
  set.content_hash = [hash = ContentHash(texts)] { return hash; };
  set.load = [encoded](std::span<const Examples::Draw> draws) {
    ModelInput input;
    for (const Examples::Draw& draw : draws) {
      const auto& [ids, segments] = (*encoded)[draw.example];
      input.AddSequence(ids);
      input.segments.insert(input.segments.end(), segments.begin(), segments.end());
    }
    return input;
  };
  return set;
}

std::vector<int64_t> ThinOut(LabelledTexts& texts, int64_t most) {
  if (!texts.has_targets && most > 0 && most < std::ssize(texts.examples)) {
    texts.examples.resize(most);
  }
  return KeepStratified(texts.examples, most, &LabelledText::target);
}

}  // namespace starmoe
