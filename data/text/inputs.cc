#include "data/text/inputs.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/flat_shards.h"
#include "data/text/megatron.h"
#include "data/text/shard_record.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace starmoe {
namespace {

std::vector<Path> FindFiles(const std::string& pattern) {
  std::vector<Path> matches = Glob(pattern);
  std::erase_if(matches,
                [](const Path& file) { return file.string().ends_with(kShardRecordEnding); });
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
std::vector<Input> Expand(absl::string_view pattern) {
  const bool is_prose = absl::ConsumePrefix(&pattern, "text:");
  const ShardFormat format = absl::ConsumePrefix(&pattern, "uint16:")   ? Uint16Format
                             : absl::ConsumePrefix(&pattern, "uint32:") ? Uint32Format
                                                                        : nullptr;
  std::vector<Input> inputs;
  for (const Path& file : FindFiles(std::string(pattern))) {
    inputs.emplace_back(file, format).is_prose = is_prose;
  }
  return inputs;
}

// Shards of one corpus often have one size, so their first bytes tell them apart before all do.
uint64_t HashOfSizeAndStart(const Path& file) {
  const MappedFile mapped(file);
  const std::span<const std::byte> bytes = mapped.bytes();
  return Hash(bytes.first(std::min<size_t>(bytes.size(), 1 << 16)), bytes.size());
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
    if (!input.is_prose && (input.path == index || (input.path == data && !input.is_shard()))) {
      inputs.emplace_back(data, IsFile(index) ? MegatronFormat : LlmcFormat);
    } else {
      inputs.push_back(input);
    }
  }
  return inputs;
}

bool NeedsTokenizer(std::span<const Input> inputs) {
  return !std::ranges::all_of(inputs, &Input::is_shard);
}

std::vector<Input> RemoveHeldOut(std::vector<Input>& inputs, std::span<const Input> held_out) {
  std::set<int64_t> sizes;
  std::multimap<uint64_t, Path> by_start;
  for (const Input& input : held_out) {
    sizes.insert(StampOf(input.path).bytes);
    by_start.emplace(HashOfSizeAndStart(input.path), input.path);
  }
  const auto is_held_out = [&](const Path& file) {
    const int64_t size = StampOf(file).bytes;
    if (size == 0 || !sizes.contains(size)) return false;
    const auto [first, last] = by_start.equal_range(HashOfSizeAndStart(file));
    return std::any_of(first, last, [&](const auto& similar) {
      return std::filesystem::equivalent(file, similar.second) ||
             HashFile(file) == HashFile(similar.second);
    });
  };
  std::vector<Input> removed;
  for (Input& input : std::exchange(inputs, {})) {
    (is_held_out(input.path) ? removed : inputs).push_back(std::move(input));
  }
  return removed;
}

}  // namespace starmoe
