#include "data/text/inputs.h"

#include <algorithm>
#include <set>
#include <system_error>

#include "data/core/file_system.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

bool IsFile(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

std::vector<Path> FindFiles(const std::string& pattern) {
  std::vector<Path> matches = Glob(pattern);
  if (std::ranges::none_of(matches, IsFile)) {
    std::vector<Path> pairs = Glob(pattern + ".bin");
    if (!pairs.empty()) return pairs;
  }
  if (matches.empty()) {
    Fail(ErrorCode::kNotFound, "no file or Megatron prefix matches '{}'", pattern);
  }
  for (const Path& match : matches) {
    if (IsFile(match)) continue;
    Reject("{} is not a regular file; for the files in a folder, write a glob such as '{}'",
           match.string(), (match / "*.txt").string());
  }
  return matches;
}

}  // namespace

std::vector<Input> FindInputs(const std::vector<std::string>& patterns) {
  if (patterns.empty()) Reject("no input files are named");
  std::vector<Path> files;
  for (const std::string& pattern : patterns) {
    const std::vector<Path> matches = FindFiles(pattern);
    files.insert(files.end(), matches.begin(), matches.end());
  }
  const std::set<Path> named(files.begin(), files.end());
  std::vector<Input> inputs;
  for (const Path& file : files) {
    const bool is_index = file.extension() == ".idx";
    if (is_index && named.contains(Path(file).replace_extension(".bin"))) continue;
    if (is_index || file.extension() == ".bin") {
      inputs.push_back({Input::Kind::kMegatron, Path(file).replace_extension()});
    } else {
      inputs.push_back({Input::Kind::kText, file});
    }
  }
  return inputs;
}

bool NeedsTokenizer(const std::vector<std::string>& patterns) {
  return std::ranges::count(FindInputs(patterns), Input::Kind::kText, &Input::kind) > 0;
}

}  // namespace starmoe
