#pragma once

#include <string>
#include <string_view>

#include "data/core/file_system.h"

namespace starmoe {

inline constexpr const char* kPipelineFile = "tokenizer.json";
inline constexpr const char* kSentencePieceFile = "tokenizer.model";
inline constexpr const char* kBpeVocabFile = "vocab.json";
inline constexpr const char* kMergesFile = "merges.txt";
inline constexpr const char* kWordPieceFile = "vocab.txt";
inline constexpr const char* kConfigFile = "tokenizer_config.json";
inline constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
inline constexpr const char* kAddedTokensFile = "added_tokens.json";
inline constexpr const char* kChatTemplateFile = "chat_template.jinja";
inline constexpr const char* kChatTemplateJsonFile = "chat_template.json";
inline constexpr const char* kChatTemplatesFolder = "additional_chat_templates";

// Reads a file without any byte-order mark. Refuses what is not UTF-8.
std::string ReadUtf8File(const Path& file);

// The content of each file, or empty where the tokenizer has none.
struct TokenizerFiles {
  std::string_view config;
  std::string_view sentencepiece;
  std::string_view pipeline;
};

// Writes the files, and removes any file that would change what is read back.
void WriteTokenizerFiles(const Path& folder, const TokenizerFiles& files);

}  // namespace starmoe
