#pragma once

// The zero-shot tasks, with the names, splits and prompts of lm-evaluation-harness.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// Each choice follows the prompt after a space. A lone choice has to be predicted outright.
struct Question {
  std::string prompt;
  std::vector<std::string> choices;
  int64_t gold;
  std::string origin;  // "file:line"
};

struct ZeroShotTask {
  enum class Format { kArc, kBoolQ, kHellaSwag, kPiqa, kRace, kLambada };
  enum class Metric { kNone, kAccNorm, kPerplexity };

  std::string name;
  Format format;
  Metric beside_acc;

  // Words in the path of its files, where a folder has several splits or several parts.
  std::vector<std::string> split_words;
  std::string part_word;
  std::vector<std::string> other_parts;
};

inline constexpr std::string_view kEveryZeroShotTask = "zero_shot";

// Without repeats. Rejects an unknown name.
std::vector<const ZeroShotTask*> ZeroShotTasksNamed(const std::vector<std::string>& names);

// Reads a file or folder, as the task's authors or the hub publish it. A limit of 0 reads all.
std::vector<Question> ReadQuestions(const ZeroShotTask& task, const Path& data, int64_t limit);

}  // namespace starmoe
