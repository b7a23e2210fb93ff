#include "data/tokenizers/tokenizer.h"

#include <absl/strings/ascii.h>

#include <optional>
#include <stdexcept>
#include <utility>

#include "data/tokenizers/files.h"
#include "data/tokenizers/pipeline.h"
#include "data/tokenizers/sentencepiece.h"
#include "data/tokenizers/sentencepiece_translation.h"
#include "engine/base/error.h"
#include "engine/base/git_lfs.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

std::optional<Path> FindMainFile(const Path& folder) {
  for (const char* name : {kPipelineFile, kSentencePieceFile, kBpeVocabFile, kWordPieceFile}) {
    if (IsFile(folder / name)) return folder / name;
  }
  return std::nullopt;
}

std::unique_ptr<Tokenizer> LoadSentencePiece(const Path& file, TokenizerConfig config) {
  const MappedFile mapped(file);
  const std::string_view model = AsChars(mapped.bytes());
  RejectLfsPointer(file, model);
  try {
    return OpenSentencePiece(model, file, std::move(config));
  } catch (const std::invalid_argument&) {
    Reject("{} is not a SentencePiece model; the other kinds of tokenizer end in .json or .txt",
           file.string());
  }
}

// The file named as `file` is, but for its ending: gpt2-vocab.json goes with gpt2-merges.txt.
Path Partner(const Path& file, std::string_view ending, std::string_view other) {
  std::string name = file.string();
  return name.replace(name.size() - ending.size(), ending.size(), other);
}

std::unique_ptr<Tokenizer> LoadFile(const Path& file) {
  const std::string name = absl::AsciiStrToLower(file.filename().string());
  if (!name.ends_with(".json") && !name.ends_with(".txt")) return LoadSentencePiece(file, {});
  // A file with a name of its own may lie beside the settings of some other tokenizer.
  TokenizerConfig config;
  if (std::ranges::count(TokenizerFileNames(), name) > 0) {
    config = TokenizerConfig::Read(file.parent_path());
  }
  Json document;
  if (name.ends_with(kBpeVocabFile)) {
    document = ReadGpt2Files(file, Partner(file, kBpeVocabFile, kMergesFile), config);
  } else if (name.ends_with(kMergesFile)) {
    document = ReadGpt2Files(Partner(file, kMergesFile, kBpeVocabFile), file, config);
  } else if (name.ends_with(".txt")) {
    document = ReadBertFile(file, config);
  } else {
    document = ReadJsonObject(file);
  }
  return BuildPipeline(std::move(document), file, std::move(config));
}

}  // namespace

std::unique_ptr<Tokenizer> LoadTokenizer(const Path& file_or_folder) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(file_or_folder, ignored)) return LoadFile(file_or_folder);
  const Path& folder = file_or_folder;
  const std::optional<Path> file = FindMainFile(folder);
  if (!file) {
    Reject("{} has no tokenizer: no {}, {}, {} or {}", folder.string(), kPipelineFile,
           kSentencePieceFile, kBpeVocabFile, kWordPieceFile);
  }
  if (file->filename() == kSentencePieceFile || IsSentencePieceExport(folder)) {
    return LoadSentencePiece(folder / kSentencePieceFile, TokenizerConfig::Read(folder));
  }
  return LoadFile(*file);
}

bool HasTokenizer(const Path& folder) { return FindMainFile(folder).has_value(); }

const std::vector<std::string>& TokenizerFileNames() {
  static const std::vector<std::string> kNames = {
      kPipelineFile,     kSentencePieceFile,   kBpeVocabFile,      kMergesFile,
      kWordPieceFile,    kConfigFile,          kSpecialTokensFile, kAddedTokensFile,
      kChatTemplateFile, kChatTemplateJsonFile};
  return kNames;
}

}  // namespace starmoe
