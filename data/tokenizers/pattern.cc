#include "data/tokenizers/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <absl/strings/ascii.h>
#include <pcre2.h>

#include <array>
#include <limits>
#include <stdexcept>
#include <utility>

#include "data/core/utf8.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

[[noreturn]] void Unsupported(std::string_view syntax) {
  throw std::invalid_argument(fmt::format("`{}` is not supported", syntax));
}

// Moves the escape that starts `rest` to `out`.
void TranslateEscape(std::string_view& rest, std::string& out) {
  const char kind = rest.size() > 1 ? rest[1] : '\0';
  size_t size = std::min<size_t>(2, rest.size());
  const bool braced = rest.substr(size).starts_with('{') && rest.find('}') != rest.npos;
  if (kind == 's' || kind == 'S') {
    // PCRE2's own \s also takes U+180E.
    out += kind == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
  } else if ((kind == 'p' || kind == 'P') && braced) {
    size = rest.find('}') + 1;
    // To PCRE2, the bare name of a script also covers characters that are merely used with it.
    const std::string_view name = rest.substr(3, size - 4);
    out += fmt::format("\\{}{{{}{}}}", kind, name.size() > 2 ? "sc:" : "", name);
  } else if (kind == 'x' && braced) {
    size = rest.find('}') + 1;
    out += rest.substr(0, size);
  } else if (absl::ascii_isalnum(kind) && std::string_view("dDfnrtAz").find(kind) == rest.npos) {
    Unsupported(rest.substr(0, size));
  } else {
    out += rest.substr(0, size);
  }
  rest.remove_prefix(size);
}

// Translates Oniguruma's syntax to PCRE2's.
std::string Translate(std::string_view rest) {
  std::string out;
  bool in_class = false;
  while (!rest.empty()) {
    if (rest[0] == '\\') {
      TranslateEscape(rest, out);
      continue;
    }
    if (in_class && rest[0] == '[') Unsupported("[ within [");
    if (in_class && rest.starts_with("&&")) Unsupported("&&");
    for (const std::string_view syntax :
         {"}+", "}?", "{,", "(?m", "(?im", "(?s", "(?x", "(?i)", "(*"}) {
      if (!in_class && rest.starts_with(syntax)) Unsupported(syntax);
    }
    if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
    out += rest[0];
    rest.remove_prefix(1);
  }
  return out;
}

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// What a thread needs for a search with any pattern.
struct Searcher {
  Searcher() {
    // The default would stop a search in a run of ten million spaces.
    pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());
  }

  std::shared_ptr<pcre2_match_data> match{pcre2_match_data_create(1, nullptr),
                                          pcre2_match_data_free};
  std::shared_ptr<pcre2_match_context> context{pcre2_match_context_create(nullptr),
                                               pcre2_match_context_free};
  const size_t* bounds = pcre2_get_ovector_pointer(match.get());
};

}  // namespace

Pattern::Pattern(const Section& section) {
  section.Allow({"Regex", "String"});
  if (const Section regex = section["Regex"]; !regex.is_null()) {
    const std::string problem = Compile(regex.Text());
    if (!problem.empty()) regex.Refuse("cannot be used: " + problem);
    return;
  }
  literal_ = section["String"].Text();
  if (literal_.empty()) section["String"].RefuseValue();
}

Pattern Pattern::Regex(std::string_view regex) {
  Pattern pattern;
  const std::string problem = pattern.Compile(regex);
  STARMOE_CHECK(problem.empty(), "{}: {}", regex, problem);
  return pattern;
}

Pattern Pattern::Literal(std::string text) {
  Pattern pattern;
  pattern.literal_ = std::move(text);
  return pattern;
}

std::string Pattern::Compile(std::string_view regex) {
  std::string translated = "(*LF)";
  try {
    translated += Translate(regex);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
              pcre2_code_free);
  if (code_ == nullptr) return Describe(error);
  has_machine_code_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
  return {};
}

std::string_view Pattern::Find(std::string_view text, size_t offset) const {
  if (code_ == nullptr) {
    const size_t start = text.find(literal_, offset);
    return start == text.npos ? std::string_view() : text.substr(start, literal_.size());
  }
  thread_local const Searcher searcher;
  const auto search = [&](auto function, uint32_t options) {
    return function(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), offset,
                    options | PCRE2_NO_UTF_CHECK, searcher.match.get(), searcher.context.get());
  };
  int result = has_machine_code_ ? search(pcre2_jit_match, 0) : PCRE2_ERROR_JIT_STACKLIMIT;
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(pcre2_match, PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return {};
  if (result < 0) Reject("the tokenizer's regular expression failed: {}", Describe(result));
  return text.substr(searcher.bounds[0], searcher.bounds[1] - searcher.bounds[0]);
}

void Pattern::Partition(std::string_view text,
                        absl::FunctionRef<void(std::string_view, bool)> visit) const {
  if (text.empty()) return;
  size_t done = 0;
  bool matched = false;
  for (size_t offset = 0;;) {
    const std::string_view match = Find(text, offset);
    if (match.data() == nullptr) break;
    const size_t start = match.data() - text.data();
    // An empty match does not count where the last match ended.
    if (match.empty() && matched && start == done) {
      std::string_view rest = text.substr(done);
      if (rest.empty()) break;
      TakeFirst(rest);
      offset = text.size() - rest.size();
      continue;
    }
    if (start > done) visit(text.substr(done, start - done), false);
    visit(match, true);
    matched = true;
    offset = done = start + match.size();
    if (done == text.size()) break;
  }
  if (done < text.size()) visit(text.substr(done), false);
}

std::string Pattern::ReplaceAll(std::string_view text, std::string_view replacement) const {
  std::string result;
  result.reserve(text.size());
  Partition(text,
            [&](std::string_view part, bool matches) { result += matches ? replacement : part; });
  return result;
}

}  // namespace starmoe
