#include "data/tokenizers/normalizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "data/core/utf8.h"
#include "data/tokenizers/pattern.h"
#include "data/tokenizers/unicode.h"

namespace starmoe {
namespace {

// Calls `write(code, result)` for each character.
template <typename Write>
std::string Rewrite(std::string_view text, Write write) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) write(TakeFirst(text), result);
  return result;
}

std::string Clean(std::string_view text) {
  return Rewrite(text, [](char32_t code, std::string& result) {
    const bool is_layout = code == '\t' || code == '\n' || code == '\r';
    if (code == 0xfffd || (IsControl(code) && !is_layout)) return;
    Append(IsWhitespace(code) ? U' ' : code, result);
  });
}

// The ranges of the `tokenizers` package, which leave out U+2B820 to U+2B91F.
bool IsIdeograph(char32_t code) {
  static constexpr std::array<std::pair<char32_t, char32_t>, 7> kRanges = {{{0x3400, 0x4dbf},
                                                                            {0x4e00, 0x9fff},
                                                                            {0xf900, 0xfaff},
                                                                            {0x20000, 0x2a6df},
                                                                            {0x2a700, 0x2b81f},
                                                                            {0x2b920, 0x2ceaf},
                                                                            {0x2f800, 0x2fa1f}}};
  return code >= kRanges[0].first && std::ranges::any_of(kRanges, [&](const auto& range) {
           return code >= range.first && code <= range.second;
         });
}

std::string SpaceIdeographs(std::string_view text) {
  return Rewrite(text, [](char32_t code, std::string& result) {
    const bool spaced = IsIdeograph(code);
    if (spaced) result += ' ';
    Append(code, result);
    if (spaced) result += ' ';
  });
}

std::string StripAccents(std::string_view text) {
  return Rewrite(Normalize(text, {.composed = false, .compatible = false}),
                 [](char32_t code, std::string& result) {
                   if (code < 0x80 || !IsNonspacingMark(code)) Append(code, result);
                 });
}

}  // namespace

void Normalizer::Add(const Section& section) {
  if (section.is_null()) return;
  const std::string type = section["type"].Text();
  if (type == "Sequence") {
    section.Allow({"normalizers"});
    section["normalizers"].ForEachItem([&](const Section& item) { Add(item); });
  } else if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    section.Allow({});
    const NormalForm form{.composed = type.ends_with('C'), .compatible = type[2] == 'K'};
    stages_.emplace_back([form](std::string_view text) { return Normalize(text, form); });
  } else if (type == "Lowercase") {
    section.Allow({});
    stages_.emplace_back(Lowercase);
  } else if (type == "Prepend") {
    section.Allow({"prepend"});
    stages_.emplace_back([prefix = section["prepend"].Text()](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    });
  } else if (type == "Replace") {
    section.Allow({"pattern", "content"});
    stages_.emplace_back([pattern = Pattern(section["pattern"]),
                          content = section["content"].Text()](std::string_view text) {
      return pattern.ReplaceAll(text, content);
    });
  } else if (type == "BertNormalizer") {
    AddBert(section);
  } else {
    section["type"].RefuseValue();
  }
}

void Normalizer::AddBert(const Section& section) {
  section.Allow({"clean_text", "handle_chinese_chars", "strip_accents", "lowercase"});
  const bool lowercase = section["lowercase"].Flag(true);
  if (section["clean_text"].Flag(true)) stages_.emplace_back(Clean);
  if (section["handle_chinese_chars"].Flag(true)) stages_.emplace_back(SpaceIdeographs);
  if (section["strip_accents"].Flag(lowercase)) stages_.emplace_back(StripAccents);
  if (lowercase) stages_.emplace_back(Lowercase);
}

std::string_view Normalizer::Apply(std::string_view text, std::string& storage) const {
  for (const auto& stage : stages_) {
    storage = stage(text);
    text = storage;
  }
  return text;
}

}  // namespace starmoe
