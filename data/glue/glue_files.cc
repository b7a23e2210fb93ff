#include "data/glue/glue_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <optional>
#include <set>

#include "data/core/file_system.h"
#include "data/core/input_file.h"
#include "data/tables/records.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// The parts of "dev.tsv.gz" or "validation-00000-of-00002.parquet", where a hash may follow.
struct FileName {
  std::string split;
  int64_t shard = 0, shards = 1;
};

std::optional<FileName> ParseName(const Path& file) {
  const std::string extension = ContentExtension(file);
  if (extension != ".tsv" && !HasRecordsExtension(file)) return std::nullopt;
  const std::string lower = absl::AsciiStrToLower(file.filename().string());
  const Words words = absl::StrSplit(lower.substr(0, lower.rfind(extension)), '-');
  FileName name{words[0]};
  const bool is_shard = words.size() >= 4 && absl::SimpleAtoi(words[1], &name.shard) &&
                        words[2] == "of" && absl::SimpleAtoi(words[3], &name.shards);
  return words.size() == 1 || is_shard ? std::optional(name) : std::nullopt;
}

std::vector<Path> EntriesOf(const Path& folder) {
  std::vector<Path> entries;
  if (fs::is_directory(folder)) entries.assign(fs::directory_iterator(folder), {});
  std::erase_if(entries, [](const Path& entry) { return IsSidecar(entry.filename().string()); });
  std::ranges::sort(entries);
  return entries;
}

// The names of a split's files in the folder of `owner`, which is null if no task owns it. Only in
// their own folders does a bare "dev" or "test" belong to MNLI's further sets.
Words NamesIn(const GlueTask* owner, const GlueTask& task, Split split) {
  if (owner != nullptr && owner->name == task.name) return SplitNames(task, split);
  const bool is_further = task.name == "mnli_mismatched" || task.name == "ax";
  if (owner != nullptr && !(is_further && owner->name == "mnli")) return {};
  Words names = SplitNames(task, split);
  if (is_further) {
    std::erase_if(names, [](const std::string& name) {
      return name == "dev" || name == "validation" || name == "test";
    });
  }
  return names;
}

std::vector<Path> CandidatesIn(const Path& folder, const GlueTask& task, Split split) {
  const Words names = NamesIn(TaskOfFolder(folder), task, split);
  std::vector<Path> files;
  // A hub repository of one task keeps its files in "data".
  for (const Path& place : {folder, folder / "data"}) {
    for (const Path& file : EntriesOf(place)) {
      const std::optional<FileName> name = ParseName(file);
      if (name && std::ranges::count(names, name->split) > 0) files.push_back(file);
    }
    if (!files.empty()) break;
  }
  return files;
}

}  // namespace

const GlueTask* TaskOfFolder(const Path& folder) {
  const Path whole = (fs::absolute(folder) / "").lexically_normal().parent_path();
  const std::string name = absl::AsciiStrToLower(whole.filename().string());
  return FindGlueTask(name == "diagnostic" ? "ax" : name);
}

Words SplitNames(const GlueTask& task, Split split) {
  if (task.name == "ax") return split == Split::kTest ? Words{"test", "diagnostic", "ax"} : Words{};
  if (split == Split::kTrain) return {"train"};
  Words bare = split == Split::kDev ? Words{"dev", "validation"} : Words{"test"};
  if (!task.name.starts_with("mnli")) return bare;
  Words names;
  for (const std::string& name : bare) {
    names.push_back(name + (task.name == "mnli" ? "_matched" : "_mismatched"));
  }
  names.insert(names.end(), bare.begin(), bare.end());
  return names;
}

std::vector<Path> CandidatesFor(const GlueTask& task, const Path& folder, Split split) {
  // The hub has MNLI's sets both in "mnli" and in folders of their own, so the first place wins.
  std::vector<Path> places;
  for (const Path& entry : EntriesOf(folder)) {
    if (fs::is_directory(entry) && TaskOfFolder(entry) != nullptr) places.push_back(entry);
  }
  if (places.empty() || TaskOfFolder(folder) != nullptr) places.insert(places.begin(), folder);
  for (const Path& place : places) {
    std::vector<Path> files = CandidatesIn(place, task, split);
    if (!files.empty()) return files;
  }
  return {};
}

void RequireOneWhole(const std::vector<Path>& candidates) {
  const Path& first = candidates.at(0);
  const FileName whole = ParseName(first).value_or(FileName());
  std::set<int64_t> shards;
  for (const Path& file : candidates) {
    const FileName part = ParseName(file).value_or(FileName());
    if (part.split != whole.split || part.shards != whole.shards ||
        ContentExtension(file) != ContentExtension(first) || !shards.insert(part.shard).second) {
      Reject("the split could be {} or {}; remove one, or name the one that is meant",
             first.string(), file.string());
    }
  }
  if (whole.shards != std::ssize(shards)) {
    Reject("{} is one of {} shards, but {} are there", first.string(), whole.shards, shards.size());
  }
}

}  // namespace starmoe
