#include "data/tokenizers/pre_tokenizer.h"

#include <absl/container/fixed_array.h>

#include <map>
#include <string>
#include <utility>

#include "data/tokenizers/byte_level.h"
#include "data/tokenizers/pattern.h"

namespace starmoe {
namespace {

using Take = PreTokenizer::Take;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Punctuation includes ASCII's symbols, and two characters that BERT's older Unicode counts.
const std::string kPunctuation = R"(\p{P}$+<=>^`|~\x{166d}\x{111c9})";

// What becomes of the matches.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior ReadBehavior(const Section& section) {
  static const std::map<std::string, Behavior> kNames = {
      {"Removed", Behavior::kRemoved},
      {"Isolated", Behavior::kIsolated},
      {"MergedWithPrevious", Behavior::kMergedWithPrevious},
      {"MergedWithNext", Behavior::kMergedWithNext},
      {"Contiguous", Behavior::kContiguous}};
  const auto found = kNames.find(section.Text("Isolated"));
  if (found == kNames.end()) section.RefuseValue();
  return found->second;
}

bool Joins(Behavior behavior, bool left_matches, bool right_matches) {
  if (left_matches == right_matches) return behavior == Behavior::kContiguous;
  return behavior == (right_matches ? Behavior::kMergedWithPrevious : Behavior::kMergedWithNext);
}

PreTokenizer::Stage SplitOn(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](std::string_view text, bool, Take take) {
    std::string_view word = text.substr(0, 0);
    bool last_matched = false;
    pattern.Partition(text, [&](std::string_view part, bool found) {
      const bool matches = found != invert;
      if (Joins(behavior, std::exchange(last_matched, matches), matches)) {
        word = {word.data(), word.size() + part.size()};
        return;
      }
      take(word);
      word = matches && behavior == Behavior::kRemoved ? std::string_view() : part;
    });
    take(word);
  };
}

}  // namespace

PreTokenizer::PreTokenizer(const Section& section, bool follows_normalizer)
    : follows_normalizer_(follows_normalizer) {
  Add(section);
}

void PreTokenizer::Add(const Section& section) {
  if (section.is_null()) return;
  const std::string type = section["type"].Text();
  if (type == "Sequence") {
    section.Allow({"pretokenizers"});
    section["pretokenizers"].ForEachItem([&](const Section& item) { Add(item); });
  } else if (type == "Split") {
    section.Allow({"pattern", "behavior", "invert"});
    stages_.push_back(SplitOn(Pattern(section["pattern"]), ReadBehavior(section["behavior"]),
                              section["invert"].Flag(false)));
  } else if (type == "Digits") {
    section.Allow({"individual_digits"});
    const bool individual = section["individual_digits"].Flag(false);
    stages_.push_back(
        SplitOn(Pattern::Regex(individual ? R"(\p{N})" : R"(\p{N}+)"), Behavior::kIsolated));
  } else if (type == "Punctuation") {
    section.Allow({"behavior"});
    stages_.push_back(
        SplitOn(Pattern::Regex("[" + kPunctuation + "]"), ReadBehavior(section["behavior"])));
  } else if (type == "WhitespaceSplit") {
    section.Allow({});
    stages_.push_back(SplitOn(Pattern::Regex(R"(\s+)"), Behavior::kRemoved));
  } else if (type == "BertPreTokenizer") {
    section.Allow({});
    const std::string words = R"([^\s)" + kPunctuation + "]+|[" + kPunctuation + "]";
    stages_.push_back(SplitOn(Pattern::Regex(words), Behavior::kRemoved, /*invert=*/true));
  } else if (type == "ByteLevel") {
    AddByteLevel(section);
  } else if (type == "Metaspace") {
    AddMetaspace(section);
  } else {
    section["type"].RefuseValue();
  }
}

void PreTokenizer::AddByteLevel(const Section& section) {
  section.Allow({"add_prefix_space", "trim_offsets", "use_regex"});
  if (section["add_prefix_space"].Flag(true)) {
    stages_.emplace_back([](std::string_view text, bool, Take take) {
      text.starts_with(' ') ? take(text) : take(' ' + std::string(text));
    });
  }
  if (section["use_regex"].Flag(true)) {
    stages_.push_back(SplitOn(Pattern::Regex(kGpt2Words), Behavior::kIsolated));
  }
  stages_.emplace_back([](std::string_view text, bool, Take take) {
    absl::FixedArray<char> spelling(2 * text.size());
    take({spelling.data(), SpellBytes(text, spelling.data())});
  });
}

void PreTokenizer::AddMetaspace(const Section& section) {
  const Metaspace options(section);
  // Whether rewritten text starts the input depends on offsets, which are not kept here.
  if (options.prepend == Metaspace::Prepend::kFirst && (follows_normalizer_ || !stages_.empty())) {
    section["prepend_scheme"].Refuse("is \"first\" after another stage, which is not supported");
  }
  stages_.emplace_back([options, space = Pattern::Literal(" ")](std::string_view text,
                                                                bool starts_input, Take take) {
    std::string visible = space.ReplaceAll(text, options.replacement);
    const bool prepends = options.prepend == Metaspace::Prepend::kAlways ||
                          (options.prepend == Metaspace::Prepend::kFirst && starts_input);
    if (prepends && !visible.starts_with(options.replacement)) {
      visible.insert(0, options.replacement);
    }
    take(visible);
  });
  if (options.split) {
    stages_.push_back(SplitOn(Pattern::Literal(options.replacement), Behavior::kMergedWithNext));
  }
}

void PreTokenizer::Run(size_t stage, std::string_view text, bool starts_input, Take take) const {
  if (text.empty()) return;
  if (stage == stages_.size()) return take(text);
  stages_[stage](text, starts_input,
                 [&](std::string_view word) { Run(stage + 1, word, false, take); });
}

}  // namespace starmoe
