#include "data/tokenizers/sentencepiece_translation.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "data/core/utf8.h"
#include "data/tokenizers/pipeline.h"

namespace starmoe {
namespace {

using Proto = SentencePieceProto;

Json Replace(const char* kind, const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

Json NormalizerOf(const Proto& proto) {
  Json stages = Json::array();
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
  Json model = {{"type", "BPE"},
                {"byte_fallback", proto.byte_fallback},
                {"unk_token", unknown.content},
                {"fuse_unk", true}};
  for (size_t id = 0; id < proto.pieces.size(); ++id) model["vocab"][proto.pieces[id].text] = id;
  model["merges"] = MergesOf(proto);
  return model;
}

// Whether a list of merges can stand for the scores. It cannot break a tie by position, but for
// one among all runs of spaces; nor can it merge a character that is not a piece itself.
bool ScoresRankMerges(const Proto& proto) {
  absl::flat_hash_set<char32_t> alone, merged;
  std::vector<float> scores, runs;
  for (const Proto::Piece& piece : proto.pieces) {
    if (piece.kind != Proto::Kind::kNormal) continue;
    const bool is_merge = CountCharacters(piece.text) > 1;
    bool is_run = true;
    for (std::string_view rest = piece.text; !rest.empty();) {
      const char32_t code = TakeFirst(rest);
      (is_merge ? merged : alone).insert(code);
      is_run = is_run && code == U'▁';
    }
    if (is_merge) (is_run ? runs : scores).push_back(piece.score);
  }
  if (!runs.empty() && std::ranges::count(runs, runs[0]) == std::ssize(runs)) runs.resize(1);
  scores.insert(scores.end(), runs.begin(), runs.end());
  return absl::flat_hash_set<float>(scores.begin(), scores.end()).size() == scores.size() &&
         std::ranges::all_of(merged, [&](char32_t code) { return alone.contains(code); });
}

}  // namespace

std::vector<AddedToken> MarkerPieces(const Proto& proto) {
  std::vector<AddedToken> markers;
  for (int32_t id = 0; id < std::ssize(proto.pieces); ++id) {
    const auto& [text, score, kind] = proto.pieces[id];
    if (kind < Proto::Kind::kUnknown || kind > Proto::Kind::kUserDefined) continue;
    markers.push_back({std::string(text), id, kind != Proto::Kind::kUserDefined});
  }
  return markers;
}

Json Translate(const Proto& proto, const TextEnds& ends, const std::vector<AddedToken>& added,
               TokenizerConfig& config) {
  const auto token = [&](int32_t id) {
    const auto found = std::ranges::find(added, id, &AddedToken::id);
    if (found != added.end()) return *found;
    return id < 0 ? AddedToken{} : AddedToken{std::string(proto.pieces[id].text), id};
  };
  const AddedToken unknown =
      token(std::ranges::find(proto.pieces, Proto::Kind::kUnknown, &Proto::Piece::kind) -
            proto.pieces.begin());
  Json document = {{"version", "1.0"},
                   {"normalizer", NormalizerOf(proto)},
                   {"model", ModelOf(proto, unknown)},
                   {"post_processor", TemplateDocument(token(ends.adds_start ? ends.start : -1),
                                                       token(ends.adds_end ? ends.end : -1))},
                   {"decoder", DecoderOf(proto)}};
  config.Set("unk_token", unknown.content);
  if (ends.start >= 0) config.Set("bos_token", token(ends.start).content);
  if (ends.end >= 0) config.Set("eos_token", token(ends.end).content);
  config.Accompany(document, added);
  return document;
}

std::string_view WhyInexact(const Proto& proto) {
  if (proto.algorithm != Proto::Algorithm::kBpe) return "is not BPE";
  if (!proto.character_map.empty()) return "normalises characters";
  if (proto.whitespace_as_suffix || !proto.escape_whitespaces) return "marks spaces in another way";
  for (const Proto::Piece& piece : proto.pieces) {
    if (ValidUtf8Size(piece.text) < piece.text.size()) return "has pieces that are not UTF-8";
    if (piece.kind == Proto::Kind::kUserDefined) return "has user-defined pieces";
    if (piece.kind == Proto::Kind::kUnused) return "has unused pieces";
  }
  return ScoresRankMerges(proto) ? "" : "has scores that no list of merges can express";
}

bool IsPlainBpe(const Proto& proto) {
  return proto.byte_fallback && !proto.remove_extra_whitespaces && WhyInexact(proto).empty();
}

std::unique_ptr<Tokenizer> FastEncoderFor(std::string_view model) {
  const Proto proto(model);
  if (!IsPlainBpe(proto)) return nullptr;
  TokenizerConfig config;
  config.Set("split_special_tokens", true);
  Json document = Translate(proto, {}, MarkerPieces(proto), config);
  return BuildPipeline(std::move(document), kSentencePieceFile, std::move(config));
}

}  // namespace starmoe
