#pragma once

#include <string_view>
#include <vector>

namespace starmoe {

// The fields of a SentencePiece model that decide its ids, which the library does not expose. The
// views lie in the serialized model.
struct SentencePieceProto {
  enum class Algorithm { kUnigram = 1, kBpe, kWord, kCharacter };
  enum class Kind { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  struct Piece {
    std::string_view text;
    float score = 0;
    Kind kind = Kind::kNormal;
  };

  // Only the library tells whether the fields make a valid model.
  explicit SentencePieceProto(std::string_view model);

  std::vector<Piece> pieces;
  Algorithm algorithm = Algorithm::kUnigram;
  bool byte_fallback = false;
  bool whitespace_as_suffix = false;
  std::string_view character_map;
  bool add_dummy_prefix = true;
  bool remove_extra_whitespaces = true;
  bool escape_whitespaces = true;
};

}  // namespace starmoe
