#include "data/zero_shot/task_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "data/core/file_system.h"
#include "data/core/input_file.h"
#include "data/tables/records.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

Words WordsOf(const Path& path) {
  return absl::StrSplit(absl::AsciiStrToLower(path.string()), absl::ByAnyChar("/-_. "),
                        absl::SkipEmpty());
}

bool HasAny(const Words& words, const Words& wanted) {
  return std::ranges::find_first_of(words, wanted) != words.end();
}

// RACE's authors put each article's JSON in a .txt file.
bool IsArticle(const ZeroShotTask& task, const Path& file) {
  return task.format == ZeroShotTask::Format::kRace && ContentExtension(file) == ".txt";
}

// The count of shards in a name such as "test-00001-of-00003.parquet"; 0 if it has none.
int64_t ShardCount(const Path& file) {
  const Words words = WordsOf(file.filename());
  const auto of = std::ranges::find(words, "of");
  int64_t count = 0;
  return words.end() - of > 1 && absl::SimpleAtoi(of[1], &count) ? count : 0;
}

std::vector<Path> CandidatesIn(const ZeroShotTask& task, const Path& folder) {
  std::vector<Path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    const Path within = entry.path().lexically_relative(folder);
    const bool is_hidden = std::any_of(within.begin(), within.end(), [](const Path& part) {
      return part.string().starts_with('.') || IsSidecar(part.string());
    });
    if (!entry.is_regular_file() || is_hidden || HasAny(WordsOf(within), task.other_parts))
      continue;
    if (!HasRecordsExtension(within) && !IsArticle(task, within)) continue;
    // An article's split may be named above the folder that is given: RACE/test/high.
    const Path part = fs::absolute(entry.path()).lexically_normal().parent_path();
    const Path named = IsArticle(task, within) ? part.parent_path().filename() : within;
    if (HasAny(WordsOf(named), task.split_words)) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::optional<Path> FolderOfTask(const ZeroShotTask& task, const Path& parent) {
  if (!fs::is_directory(parent)) return std::nullopt;
  Words with_part = WordsOf(task.name);
  with_part.push_back(task.part_word);
  for (const Words& name : {WordsOf(task.name), with_part}) {
    for (const auto& entry : fs::directory_iterator(parent)) {
      if (entry.is_directory() && WordsOf(entry.path().filename()) == name) return entry.path();
    }
  }
  return std::nullopt;
}

std::vector<Path> FilesOfTask(const ZeroShotTask& task, const Path& data) {
  const Path whole = fs::absolute(data).lexically_normal();
  const Words words = WordsOf(whole.parent_path().filename() / whole.filename());
  if (HasAny(words, task.other_parts) && !HasAny(WordsOf(whole.filename()), {task.part_word})) {
    Reject("by its name, {} is not the data of {}; if it is, put '{}' in its name", data.string(),
           task.name, task.part_word);
  }
  if (!fs::is_directory(data)) return {data};
  std::vector<Path> files = CandidatesIn(task, data);
  if (files.empty()) {
    Reject("{} has no JSON-lines or Parquet file with '{}' in its name, for {}; name the file",
           data.string(), task.split_words.front(), task.name);
  }
  const auto is_elsewhere = [&](const Path& file) {
    return !HasAny(WordsOf(file.lexically_relative(data).parent_path()), {task.part_word});
  };
  if (!std::ranges::all_of(files, is_elsewhere)) std::erase_if(files, is_elsewhere);
  const Path first = files.front();
  const int64_t shards = ShardCount(first);
  for (const Path& file : files) {
    const bool is_piece = file.parent_path() == first.parent_path() &&
                          file.extension() == first.extension() &&
                          (IsArticle(task, file) || (shards > 0 && ShardCount(file) == shards));
    if (file == first || is_piece) continue;
    Reject("{} could be {} or {}; name the one that is meant", task.name, first.string(),
           file.string());
  }
  if (shards > 0 && shards != std::ssize(files)) {
    Reject("{} is one of {} shards, but {} are there", first.string(), shards, files.size());
  }
  return files;
}

}  // namespace starmoe
