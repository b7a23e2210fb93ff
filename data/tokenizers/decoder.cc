#include "data/tokenizers/decoder.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <charconv>
#include <optional>
#include <utility>

#include "data/core/utf8.h"
#include "data/tokenizers/byte_level.h"
#include "data/tokenizers/pattern.h"
#include "data/tokenizers/pre_tokenizer.h"

namespace starmoe {
namespace {

using Pieces = PieceDecoder::Pieces;

void Fuse(Pieces& pieces) { pieces = {absl::StrJoin(pieces, "")}; }

void DecodeByteLevel(Pieces& pieces) {
  std::string bytes;
  for (const std::string& piece : pieces) bytes += SpelledBytes(piece).value_or(piece);
  pieces = {ReplaceInvalidUtf8(bytes)};
}

// The byte that a piece such as <0x0A> stands for.
std::optional<char> FallbackByte(const std::string& piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return {};
  unsigned char byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return {};
  return static_cast<char>(byte);
}

void DecodeByteFallback(Pieces& pieces) {
  Pieces decoded;
  std::string bytes;
  const auto flush = [&] {
    if (ValidUtf8Size(bytes) < bytes.size()) {
      decoded.insert(decoded.end(), bytes.size(), std::string(kReplacementCharacter));
    } else if (!bytes.empty()) {
      decoded.push_back(bytes);
    }
    bytes.clear();
  };
  for (std::string& piece : pieces) {
    if (const std::optional<char> byte = FallbackByte(piece)) {
      bytes += *byte;
    } else {
      flush();
      decoded.push_back(std::move(piece));
    }
  }
  flush();
  pieces = std::move(decoded);
}

void TidyEnglish(std::string& piece) {
  static constexpr std::pair<const char*, const char*> kRules[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : kRules) absl::StrReplaceAll({{from, to}}, &piece);
}

PieceDecoder::Stage WordPieceStage(const Section& section) {
  section.Allow({"prefix", "cleanup"});
  return [prefix = section["prefix"].Text("##"),
          cleanup = section["cleanup"].Flag(true)](Pieces& pieces) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      std::string& piece = pieces[i];
      if (i > 0) piece.starts_with(prefix) ? piece.erase(0, prefix.size()) : piece.insert(0, " ");
      if (cleanup) TidyEnglish(piece);
    }
  };
}

PieceDecoder::Stage MetaspaceStage(const Metaspace& options) {
  return [space = Pattern::Literal(options.replacement),
          prepended = options.prepend != Metaspace::Prepend::kNever](Pieces& pieces) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      pieces[i] = space.ReplaceAll(pieces[i], i == 0 && prepended ? "" : " ");
    }
  };
}

PieceDecoder::Stage ReplaceStage(const Section& section) {
  section.Allow({"pattern", "content"});
  return
      [pattern = Pattern(section["pattern"]), content = section["content"].Text()](Pieces& pieces) {
        for (std::string& piece : pieces) piece = pattern.ReplaceAll(piece, content);
      };
}

PieceDecoder::Stage StripStage(const Section& section) {
  section.Allow({"content", "start", "stop"});
  return [content = section["content"].Text(), start = section["start"].Index(),
          stop = section["stop"].Index()](Pieces& pieces) {
    for (std::string& piece : pieces) {
      for (int i = 0; i < start && piece.starts_with(content); ++i) piece.erase(0, content.size());
      for (int i = 0; i < stop && piece.ends_with(content); ++i) {
        piece.resize(piece.size() - content.size());
      }
    }
  };
}

}  // namespace

PieceDecoder::PieceDecoder(const Section& section) {
  if (section.is_null()) {
    separator_ = " ";
  } else {
    Add(section);
  }
}

void PieceDecoder::Add(const Section& section) {
  const std::string type = section["type"].Text();
  if (type == "Sequence") {
    section["decoders"].ForEachItem([&](const Section& item) { Add(item); });
  } else if (type == "ByteLevel") {
    stages_.emplace_back(DecodeByteLevel);
  } else if (type == "ByteFallback") {
    stages_.emplace_back(DecodeByteFallback);
  } else if (type == "Fuse") {
    stages_.emplace_back(Fuse);
  } else if (type == "WordPiece") {
    stages_.push_back(WordPieceStage(section));
  } else if (type == "Metaspace") {
    stages_.push_back(MetaspaceStage(Metaspace(section)));
  } else if (type == "Replace") {
    stages_.push_back(ReplaceStage(section));
  } else if (type == "Strip") {
    stages_.push_back(StripStage(section));
  } else {
    section["type"].RefuseValue();
  }
}

std::string PieceDecoder::Decode(Pieces pieces) const {
  for (const Stage& stage : stages_) stage(pieces);
  return absl::StrJoin(pieces, separator_);
}

}  // namespace starmoe
