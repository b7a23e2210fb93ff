#include <absl/strings/ascii.h>

#include <algorithm>
#include <string>
#include <utility>

#include "data/tokenizers/merges.h"
#include "data/tokenizers/pipeline.h"
#include "data/tokenizers/special_tokens.h"
#include "engine/base/error.h"
#include "engine/io/json_file.h"

namespace starmoe {
namespace {

// Lines are numbered from 1, and end in LF or CRLF.
void ForEachLine(const Path& file, const std::function<void(int, std::string_view)>& visit) {
  const std::string text = ReadUtf8File(file);
  int number = 0;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    std::string_view line = std::string_view(text).substr(start, end - start);
    if (line.ends_with('\r')) line.remove_suffix(1);
    visit(++number, line);
    start = end + 1;
  }
}

// Other classes keep files of the same names, and split text in ways that only their code tells.
void RequireClass(const TokenizerConfig& config, std::initializer_list<std::string_view> classes) {
  const Section given = config.root()["tokenizer_class"];
  const std::string name = config.ClassName(*classes.begin());
  if (std::ranges::count(classes, name) > 0) return;
  given.Refuse(fmt::format("is {}, which needs a {}", name, kPipelineFile));
}

Json ReadMerges(const Path& file, const Vocabulary& vocabulary) {
  Json merges = Json::array();
  ForEachLine(file, [&](int number, std::string_view line) {
    if (line.empty() || line.starts_with("#version")) return;
    const auto sides = SplitMerge(line);
    if (!sides) Reject("{}:{}: a merge must be two tokens and a space", file.string(), number);
    const std::string left(sides->first), right(sides->second);
    for (const std::string& piece : {left, right, left + right}) {
      if (vocabulary.Find(piece) >= 0) continue;
      Reject("{}:{}: '{}' is not in the vocabulary", file.string(), number, piece);
    }
    merges.push_back(line);
  });
  if (merges.empty()) Reject("{} has no merges", file.string());
  return merges;
}

// An uncased vocabulary has capitals only in tokens such as [CLS].
bool HasCapitals(const Json& vocab) {
  for (auto entry = vocab.begin(); entry != vocab.end(); ++entry) {
    const std::string& piece = entry.key();
    const bool is_marker = piece.starts_with('[') || piece.starts_with('<');
    if (!is_marker && std::ranges::any_of(piece, absl::ascii_isupper)) return true;
  }
  return false;
}

}  // namespace

Json ReadGpt2Files(const Path& vocab_file, const Path& merges_file, TokenizerConfig& config) {
  RequireClass(config, {"GPT2Tokenizer"});
  Json vocab = ReadJsonObject(vocab_file);
  const Vocabulary vocabulary(Section(vocab, vocab_file));
  for (const char* role : {"bos_token", "eos_token", "unk_token"}) {
    if (vocab.contains("<|endoftext|>")) config.SetDefault(role, "<|endoftext|>");
  }
  const std::vector<AddedToken> added =
      CollectAddedTokens(Section(Json(), vocab_file), config, vocabulary);
  const auto token_if = [&](const char* flag, const char* role) {
    return config.root()[flag].Flag(false) ? TokenInRole(role, added, config) : AddedToken{};
  };
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", config.root()["add_prefix_space"].Flag(false)},
                           {"trim_offsets", true},
                           {"use_regex", true}};
  return {{"version", "1.0"},
          {"pre_tokenizer", byte_level},
          {"model",
           {{"type", "BPE"},
            {"vocab", std::move(vocab)},
            {"merges", ReadMerges(merges_file, vocabulary)}}},
          {"post_processor", TemplateDocument(token_if("add_bos_token", "bos_token"),
                                              token_if("add_eos_token", "eos_token"))},
          {"decoder", byte_level}};
}

Json ReadBertFile(const Path& vocab_file, TokenizerConfig& config) {
  RequireClass(config, {"BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"});
  Json vocab = Json::object();
  ForEachLine(vocab_file, [&](int number, std::string_view line) { vocab[line] = number - 1; });
  for (const auto& [role, usual] : {std::pair("sep_token", "[SEP]"),
                                    {"cls_token", "[CLS]"},
                                    {"pad_token", "[PAD]"},
                                    {"mask_token", "[MASK]"}}) {
    if (vocab.contains(usual)) config.SetDefault(role, usual);
  }
  config.SetDefault("unk_token", "[UNK]");
  const auto required = [&](const char* role, const char* usual) {
    const std::string name = config.NamedToken(role).value_or(AddedToken{usual}).content;
    if (!vocab.contains(name)) {
      Reject("{} is not a WordPiece vocabulary: it lacks {}", vocab_file.string(), name);
    }
    return Json::array({name, vocab[name]});
  };
  const Json unknown = required("unk_token", "[UNK]")[0];
  const Json post_processor = {{"type", "BertProcessing"},
                               {"cls", required("cls_token", "[CLS]")},
                               {"sep", required("sep_token", "[SEP]")}};
  const bool lowercase = config.root()["do_lower_case"].Flag(!HasCapitals(vocab));
  return {{"version", "1.0"},
          {"normalizer",
           {{"type", "BertNormalizer"},
            {"clean_text", true},
            {"handle_chinese_chars", config.root()["tokenize_chinese_chars"].Flag(true)},
            {"strip_accents", config.root()["strip_accents"].Flag(lowercase)},
            {"lowercase", lowercase}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"model",
           {{"type", "WordPiece"},
            {"vocab", std::move(vocab)},
            {"unk_token", unknown},
            {"continuing_subword_prefix", "##"},
            {"max_input_chars_per_word", 100}}},
          {"post_processor", post_processor},
          {"decoder", {{"type", "WordPiece"}, {"prefix", "##"}, {"cleanup", true}}}};
}

}  // namespace starmoe
