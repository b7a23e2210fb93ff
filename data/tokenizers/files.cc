#include "data/tokenizers/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "data/core/utf8.h"
#include "engine/base/error.h"
#include "engine/base/git_lfs.h"

namespace starmoe {
namespace {

void Remove(const Path& file) {
  if (std::remove(file.c_str()) != 0 && errno != ENOENT) FailOnFile("remove", file);
}

}  // namespace

std::string ReadUtf8File(const Path& file) {
  std::string text = ReadFileUpTo(256, file, "a tokenizer's file");
  RejectLfsPointer(file, text);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (const size_t valid = ValidUtf8Size(text); valid < text.size()) {
    Reject("{}:{}: not UTF-8", file.string(), 1 + std::count(text.data(), &text[valid], '\n'));
  }
  return text;
}

void WriteTokenizerFiles(const Path& folder, const TokenizerFiles& files) {
  const auto replace = [&](const char* name, std::string_view content) {
    content.empty() ? Remove(folder / name) : WriteFileAtomically(folder / name, content);
  };
  // The settings go first, so that a new folder has no tokenizer until it has a whole one.
  replace(kConfigFile, files.config);
  for (const char* name :
       {kSpecialTokensFile, kAddedTokensFile, kChatTemplateFile, kChatTemplateJsonFile}) {
    Remove(folder / name);
  }
  if (!files.sentencepiece.empty()) replace(kSentencePieceFile, files.sentencepiece);
  replace(kPipelineFile, files.pipeline);
}

}  // namespace starmoe
