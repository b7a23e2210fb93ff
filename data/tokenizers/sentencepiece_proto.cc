#include "data/tokenizers/sentencepiece_proto.h"

#include <cstdint>
#include <cstring>
#include <stdexcept>

namespace starmoe {
namespace {

// A field of a protocol buffer, which has an integer or bytes.
struct Field {
  uint64_t number;
  uint64_t integer;
  std::string_view bytes;
};

uint64_t TakeVarint(std::string_view& message) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !message.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(message[0]);
    message.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

std::vector<Field> FieldsOf(std::string_view message) {
  enum WireType { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };
  std::vector<Field> fields;
  while (!message.empty()) {
    const uint64_t tag = TakeVarint(message), type = tag & 7;
    Field& field = fields.emplace_back(Field{.number = tag >> 3});
    if (type == kVarint) {
      field.integer = TakeVarint(message);
      continue;
    }
    const uint64_t size = type == kSized ? TakeVarint(message) : type == kFixed64 ? 8 : 4;
    // The library also takes groups, which no model has.
    if (size > message.size() || (type != kSized && type != kFixed64 && type != kFixed32)) {
      throw std::invalid_argument("SentencePiece: a field of an unknown type");
    }
    field.bytes = message.substr(0, size);
    message.remove_prefix(size);
  }
  return fields;
}

SentencePieceProto::Piece ReadPiece(std::string_view message) {
  SentencePieceProto::Piece piece;
  for (const auto& [number, integer, bytes] : FieldsOf(message)) {
    if (number == 1) piece.text = bytes;
    if (number == 2 && bytes.size() == 4) std::memcpy(&piece.score, bytes.data(), 4);
    if (number == 3) piece.kind = static_cast<SentencePieceProto::Kind>(integer);
  }
  return piece;
}

}  // namespace

// The numbers are those of sentencepiece_model.proto.
SentencePieceProto::SentencePieceProto(std::string_view model) {
  enum Part { kPiece = 1, kTrainer = 2, kNormalizer = 3 };
  for (const Field& part : FieldsOf(model)) {
    if (part.number == kPiece) {
      pieces.push_back(ReadPiece(part.bytes));
    } else if (part.number == kTrainer) {
      for (const Field& field : FieldsOf(part.bytes)) {
        if (field.number == 3) algorithm = static_cast<Algorithm>(field.integer);
        if (field.number == 24) whitespace_as_suffix = field.integer != 0;
        if (field.number == 35) byte_fallback = field.integer != 0;
      }
    } else if (part.number == kNormalizer) {
      for (const Field& field : FieldsOf(part.bytes)) {
        if (field.number == 2) character_map = field.bytes;
        if (field.number == 3) add_dummy_prefix = field.integer != 0;
        if (field.number == 4) remove_extra_whitespaces = field.integer != 0;
        if (field.number == 5) escape_whitespaces = field.integer != 0;
      }
    }
  }
}

}  // namespace starmoe
