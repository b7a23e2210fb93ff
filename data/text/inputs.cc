#include "data/text/inputs.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/flat_shards.h"
#include "data/text/megatron.h"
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

// The pattern's files, with a format only if it names one.
std::vector<Input> Expand(const std::string& pattern) {
  constexpr size_t kTypeSize = std::string_view("uint16:").size();
  const ShardFormat format = pattern.starts_with("uint16:")   ? Uint16Format
                             : pattern.starts_with("uint32:") ? Uint32Format
                                                              : nullptr;
  std::vector<Input> inputs;
  for (const Path& file : FindFiles(pattern.substr(format != nullptr ? kTypeSize : 0))) {
    inputs.push_back({format != nullptr ? Input::Kind::kShard : Input::Kind::kText, file, format});
  }
  return inputs;
}

}  // namespace

std::vector<Input> FindInputs(const std::vector<std::string>& patterns) {
  if (patterns.empty()) Reject("no input files are named");
  std::vector<Input> found;
  std::set<Path> named;
  for (const std::string& pattern : patterns) {
    for (Input& input : Expand(pattern)) {
      named.insert(input.path);
      found.push_back(std::move(input));
    }
  }
  std::vector<Input> inputs;
  for (const Input& input : found) {
    const Path data = Path(input.path).replace_extension(".bin");
    const Path index = Path(input.path).replace_extension(".idx");
    if (input.path == index && named.contains(data)) continue;
    if (input.path == index || (input.path == data && input.format == nullptr)) {
      inputs.push_back({Input::Kind::kShard, data, IsFile(index) ? MegatronFormat : LlmcFormat});
    } else {
      inputs.push_back(input);
    }
  }
  return inputs;
}

bool NeedsTokenizer(const std::vector<std::string>& patterns) {
  return std::ranges::count(FindInputs(patterns), Input::Kind::kText, &Input::kind) > 0;
}

}  // namespace starmoe
