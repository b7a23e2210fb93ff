#include "engine/io/tensorboard.h"

#include <bit>
#include <chrono>
#include <string>
#include <variant>

namespace starmoe {
namespace {

static_assert(std::endian::native == std::endian::little);

// The first byte of a protocol buffer field: its number and its wire type.
enum class Field : char {
  kWallTime = 1 << 3 | 1,     // In Event.
  kStep = 2 << 3 | 0,         // In Event.
  kFileVersion = 3 << 3 | 2,  // In Event.
  kSummary = 5 << 3 | 2,      // In Event.
  kValue = 1 << 3 | 2,        // In Summary.
  kTag = 1 << 3 | 2,          // In Value.
  kSimpleValue = 2 << 3 | 5,  // In Value.
};

template <typename T>
std::string Fixed(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string Encode(Field field, const std::string& bytes) {
  return static_cast<char>(field) + bytes;
}

std::string EncodeWithLength(Field field, const std::string& bytes) {
  return Encode(field, Varint(bytes.size()) + bytes);
}

uint32_t MaskedCrc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
  }
  return std::rotr(~crc, 15) + 0xa282ead8U;
}

}  // namespace

EventFile::EventFile(const Path& file) : file_(file) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  WriteRecord(Encode(Field::kWallTime, Fixed(now.count())) +
              EncodeWithLength(Field::kFileVersion, "brain.Event:2"));
}

void EventFile::Write(int64_t step, const Metrics& metrics, double wall_time) {
  std::string summary;
  for (const auto& [name, value] : metrics.entries()) {
    const double* scalar = std::get_if<double>(&value);
    if (scalar == nullptr) continue;
    summary += EncodeWithLength(
        Field::kValue, EncodeWithLength(Field::kTag, name) +
                           Encode(Field::kSimpleValue, Fixed(static_cast<float>(*scalar))));
  }
  WriteRecord(Encode(Field::kWallTime, Fixed(wall_time)) + Encode(Field::kStep, Varint(step)) +
              EncodeWithLength(Field::kSummary, summary));
}

void EventFile::WriteRecord(std::string_view payload) {
  std::string record = Fixed<uint64_t>(payload.size());
  record += Fixed(MaskedCrc32c(record));
  record += payload;
  record += Fixed(MaskedCrc32c(payload));
  file_.Write(record);
}

}  // namespace starmoe
