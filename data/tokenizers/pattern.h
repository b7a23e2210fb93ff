#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <string>
#include <string_view>

#include "data/tokenizers/section.h"

struct pcre2_real_code_8;

namespace starmoe {

// A regular expression in the syntax of tokenizer.json, which is Oniguruma's, or a fixed string.
class Pattern {
 public:
  // Reads {"Regex": ...} or {"String": ...}. Refuses syntax that PCRE2 would take another way.
  explicit Pattern(const Section& section);

  // These two make the program's own patterns.
  static Pattern Regex(std::string_view regex);
  static Pattern Literal(std::string text);

  // Visits the matches, which may be empty, and what lies between them. `text` is valid UTF-8.
  void Partition(std::string_view text,
                 absl::FunctionRef<void(std::string_view part, bool matches)> visit) const;

  std::string ReplaceAll(std::string_view text, std::string_view replacement) const;

 private:
  Pattern() = default;

  // Returns what is wrong with the expression, if anything.
  std::string Compile(std::string_view regex);

  // The first match from `offset` on; it has no data if there is none.
  std::string_view Find(std::string_view text, size_t offset) const;

  std::string literal_;
  std::shared_ptr<pcre2_real_code_8> code_;  // Null for a fixed string.
  bool has_machine_code_ = false;
};

}  // namespace starmoe
