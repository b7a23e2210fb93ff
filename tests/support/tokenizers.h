#pragma once

#include <nlohmann/json.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// A byte-level BPE tokenizer.json. Each byte's id is its value. Then come "he" 256, "Ġt" 257,
// "Ġthe" 258, "aa" 259, "aaaa" 260, and the special "<|endoftext|>" 261.
nlohmann::json ByteLevelDocument();

// Loads `document` with the keys in `changes` replaced, from a folder with that config.
std::unique_ptr<Tokenizer> LoadDocument(nlohmann::json document, std::string_view changes = "{}",
                                        std::string_view config = "{}");

// Seeded texts of awkward characters and of spellings that tokenizers treat specially.
std::vector<std::string> AwkwardTexts(int count);

}  // namespace starmoe
