#include "data/tokenizers/sentencepiece_export.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <vector>

#include "data/tokenizers/post_processor.h"
#include "data/tokenizers/sentencepiece_proto.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

using Proto = SentencePieceProto;

// In tokenizer_config.json: a digest of the model and its translation.
constexpr const char* kDigestKey = "starmoe_sentencepiece_digest";

std::string Digest(std::string_view model, std::string_view translation) {
  return fmt::format("{:016x}", Hash(translation, Hash(model)));
}

Json Replace(const char* kind, const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

Json NormalizerOf(const Proto& proto) {
  Json stages = Json::array();
  if (!proto.character_map.empty()) {
    stages.push_back(
        {{"type", "Precompiled"},
         {"precompiled_charsmap", absl::Base64Escape(std::string(proto.character_map))}});
  }
  if (proto.remove_extra_whitespaces) {
    stages.push_back(Replace("Regex", R"(\A +|[ ▁]+\z|(?<= ) +)", ""));
  }
  if (proto.add_dummy_prefix) stages.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
  stages.push_back(Replace("String", " ", "▁"));
  return {{"type", "Sequence"}, {"normalizers", stages}};
}

Json DecoderOf(const Proto& proto) {
  Json stages = {Replace("String", "▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (proto.add_dummy_prefix) {
    stages.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return {{"type", "Sequence"}, {"decoders", stages}};
}

// SentencePiece joins any two pieces that make a third, the best-scored first and then the
// leftmost.
Json MergesOf(const Proto& proto) {
  absl::flat_hash_set<std::string_view> normal;
  for (const Proto::Piece& piece : proto.pieces) {
    if (piece.kind == Proto::Kind::kNormal) normal.insert(piece.text);
  }
  struct Merge {
    float score;
    std::string_view left, right;
  };
  std::vector<Merge> merges;
  for (const Proto::Piece& piece : proto.pieces) {
    for (size_t cut = 1; cut < piece.text.size() && piece.kind == Proto::Kind::kNormal; ++cut) {
      const Merge merge{piece.score, piece.text.substr(0, cut), piece.text.substr(cut)};
      if (normal.contains(merge.left) && normal.contains(merge.right)) merges.push_back(merge);
    }
  }
  // Llama 2's runs of spaces all have one score. The leftmost is then the one that has grown.
  std::ranges::stable_sort(merges, std::greater(), [](const Merge& merge) {
    return std::tuple(merge.score, merge.left.size());
  });
  Json pairs = Json::array();
  for (const Merge& merge : merges) pairs.push_back(Json::array({merge.left, merge.right}));
  return pairs;
}

Json ModelOf(const Proto& proto, const AddedToken& unknown) {
  Json model = {{"byte_fallback", proto.byte_fallback}};
  if (proto.algorithm == Proto::Algorithm::kUnigram) {
    model.update({{"type", "Unigram"}, {"unk_id", unknown.id}});
    for (const Proto::Piece& piece : proto.pieces) {
      model["vocab"].push_back(Json::array({piece.text, piece.score}));
    }
    return model;
  }
  model.update({{"type", "BPE"}, {"unk_token", unknown.content}, {"fuse_unk", true}});
  for (size_t id = 0; id < proto.pieces.size(); ++id) model["vocab"][proto.pieces[id].text] = id;
  model["merges"] = MergesOf(proto);
  return model;
}

void CheckTranslatable(const Proto& proto) {
  if (proto.algorithm > Proto::Algorithm::kBpe || proto.whitespace_as_suffix ||
      !proto.escape_whitespaces) {
    Reject(
        "transformers has no form of this SentencePiece model: it must be BPE or unigram, with "
        "spaces escaped and at the start of pieces");
  }
  const bool has_own_pieces = std::ranges::any_of(proto.pieces, [](const Proto::Piece& piece) {
    return piece.kind == Proto::Kind::kUserDefined || piece.kind == Proto::Kind::kUnused;
  });
  const char* reason = proto.algorithm == Proto::Algorithm::kUnigram ? "is a unigram model"
                       : !proto.character_map.empty()                ? "normalises characters"
                       : has_own_pieces ? "has user-defined or unused pieces"
                                        : nullptr;
  if (reason == nullptr) return;
  Warn("transformers may give other ids for some text, since the SentencePiece model {}", reason);
}

}  // namespace

void ExportSentencePiece(std::string_view model, const TextEnds& ends, TokenizerConfig config,
                         const Path& folder) {
  const Proto proto(model);
  CheckTranslatable(proto);
  const auto token = [&](int32_t id) {
    if (id < 0) return AddedToken{};
    return AddedToken{std::string(proto.pieces[id].text), id,
                      proto.pieces[id].kind != Proto::Kind::kUserDefined};
  };
  std::vector<AddedToken> added;
  AddedToken unknown;
  for (int32_t id = 0; id < std::ssize(proto.pieces); ++id) {
    const Proto::Kind kind = proto.pieces[id].kind;
    if (kind == Proto::Kind::kUnknown) unknown = token(id);
    if (kind >= Proto::Kind::kUnknown && kind <= Proto::Kind::kUserDefined)
      added.push_back(token(id));
  }
  Json document = {{"version", "1.0"},
                   {"normalizer", NormalizerOf(proto)},
                   {"model", ModelOf(proto, unknown)},
                   {"post_processor", TemplateDocument(token(ends.adds_start ? ends.start : -1),
                                                       token(ends.adds_end ? ends.end : -1))},
                   {"decoder", DecoderOf(proto)}};
  config.Set("unk_token", unknown.content);
  if (ends.start >= 0) config.Set("bos_token", token(ends.start).content);
  if (ends.end >= 0) config.Set("eos_token", token(ends.end).content);
  // To SentencePiece, "</s>" in a text is four characters.
  config.Set("split_special_tokens", true);
  config.Accompany(document, added);
  const std::string translation = document.dump();
  config.Set(kDigestKey, Digest(model, translation));
  WriteTokenizerFiles(folder,
                      {.config = config.Text(), .sentencepiece = model, .pipeline = translation});
}

bool IsSentencePieceExport(const Path& folder) {
  if (!IsFile(folder / kSentencePieceFile) || !IsFile(folder / kPipelineFile)) return false;
  const TokenizerConfig config = TokenizerConfig::Read(folder);
  const Section digest = config.root()[kDigestKey];
  return digest.is_text() && digest.Text() == Digest(ReadFile(folder / kSentencePieceFile),
                                                     ReadFile(folder / kPipelineFile));
}

}  // namespace starmoe
