#include "tests/support/text.h"

#include <array>
#include <limits>
#include <memory>

#include "data/text/megatron.h"
#include "engine/base/random.h"
#include "tests/support/files.h"

namespace starmoe {

std::string MadeUpText(size_t bytes, uint64_t seed) {
  constexpr std::array kSyllables = {"the", "ro", "ut", "er", "ex", "pert", "ga", "te",
                                     "in",  "on", "a",  "St", "é",  "星",   "7",  "ing"};
  constexpr std::array kGaps = {"", "", "", "", " ", " ", " ", " ", ", ", ". ", "  ", ".\n\n"};
  const Random random(seed, "text");
  std::string text;
  for (uint64_t i = 0; text.size() < bytes; ++i) {
    const uint64_t bits = random.Bits(i);
    text.append(kSyllables[bits % kSyllables.size()]).append(kGaps[(bits >> 32) % kGaps.size()]);
  }
  return text;
}

const Tokenizer& SmallTokenizer() {
  static const std::unique_ptr<Tokenizer> tokenizer =
      TrainTokenizer({ScratchFolder().Write("text.txt", MadeUpText(20'000))}, 400);
  return *tokenizer;
}

std::string WriteTokens(const Path& prefix, const std::vector<std::vector<int32_t>>& documents,
                        int64_t vocab_size) {
  MegatronWriter writer(prefix, vocab_size);
  for (const std::vector<int32_t>& document : documents) {
    writer.Append(document);
    writer.EndDocument();
  }
  writer.Finish();
  return prefix;
}

std::vector<int32_t> AllTokens(const Corpus& corpus) {
  std::vector<int32_t> tokens(corpus.tokens());
  corpus.Read(0, tokens, std::numeric_limits<int32_t>::max());
  return tokens;
}

}  // namespace starmoe
