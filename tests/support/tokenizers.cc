#include "tests/support/tokenizers.h"

#include <random>

#include "data/tokenizers/byte_level.h"
#include "tests/support/files.h"

namespace starmoe {

nlohmann::json ByteLevelDocument() {
  nlohmann::json document = nlohmann::json::parse(R"({
    "added_tokens": [{"id": 261, "content": "<|endoftext|>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "model": {"type": "BPE", "merges": ["h e", "Ġ t", "Ġt he", "a a", "aa aa"],
              "vocab": {"he": 256, "Ġt": 257, "Ġthe": 258, "aa": 259, "aaaa": 260,
                        "<|endoftext|>": 261}},
    "decoder": {"type": "ByteLevel"}})");
  for (int byte = 0; byte < 256; ++byte) {
    std::string spelling(2, ' ');
    spelling.resize(SpellBytes(std::string(1, static_cast<char>(byte)), spelling.data()));
    document["model"]["vocab"][spelling] = byte;
  }
  return document;
}

std::unique_ptr<Tokenizer> LoadDocument(nlohmann::json document, std::string_view changes,
                                        std::string_view config) {
  document.merge_patch(nlohmann::json::parse(changes));
  const ScratchFolder folder;
  folder.Write("tokenizer.json", document.dump());
  folder.Write("tokenizer_config.json", config);
  return LoadTokenizer(folder.path());
}

std::vector<std::string> AwkwardTexts(int count) {
  const std::vector<std::string> parts = {
      " ", " ",  "       ", "\n", "\r",   "\t",  "the",    "ing", "pert", "gate",   "a",   "'s",
      "é", "星", "😀",      "ﬁ",  "</s>", "<s>", "<0x41>", "12",  ".",    "\u0301", {'\0'}};
  std::mt19937 draw(count);
  std::vector<std::string> texts(count);
  for (std::string& text : texts) {
    for (size_t i = draw() % 40; i > 0; --i) text += parts[draw() % parts.size()];
  }
  return texts;
}

}  // namespace starmoe
