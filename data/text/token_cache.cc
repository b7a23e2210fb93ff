#include "data/text/token_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <cstdlib>
#include <optional>
#include <random>
#include <sstream>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "data/core/file_system.h"
#include "data/core/input_file.h"
#include "data/text/documents.h"
#include "data/text/megatron.h"
#include "data/text/prepare.h"
#include "engine/base/error.h"
#include "engine/base/hash.h"
#include "engine/base/message.h"

// An entry is a folder named by its key. It holds `lock`, and `ready`, which appears by one rename
// and has tokens.bin, tokens.idx and a manifest: a checksum, then each file's token count. The lock
// only saves work. Where a file system has none, each process builds apart and the first one wins.

namespace starmoe {
namespace {

constexpr uint64_t kFormatVersion = 2;  // Raise it when the same file would give other tokens.
constexpr int64_t kChecksumTokens = 1 << 20;

std::string Key(const std::vector<Input>& files, const Tokenizer& tokenizer,
                const TextOptions& options) {
  uint64_t key = Hash(std::to_string(tokenizer.fingerprint()), kFormatVersion);
  key = Hash(options.field, Hash(options.encoding, key));
  for (const Input& file : files) {
    const FileStamp stamp = StampOf(file.path);
    key = Hash(fmt::format("{} {} {} {} {} {}", std::filesystem::canonical(file.path).string(),
                           ContentExtension(file.path), file.is_prose, stamp.bytes, stamp.modified,
                           stamp.status_changed),
               key);
  }
  return fmt::format("{:016x}", key);
}

// The time stamp shows any later write, however large the file; the sample shows lost blocks.
uint64_t Checksum(const CachedTokens& cached) {
  const Shard& reader = *cached.reader;
  return Hash(
      fmt::format("{} {}", StampOf(reader.path()).modified, fmt::join(cached.tokens_in_file, " ")),
      reader.Checksum(kChecksumTokens));
}

// Opens an entry's tokens; nothing if the folder is missing or damaged.
std::optional<CachedTokens> Open(const Path& folder) {
  try {
    std::istringstream manifest(ReadFile(folder / "manifest"));
    CachedTokens cached{std::make_unique<Shard>(folder / "tokens.bin", MegatronFormat)};
    uint64_t checksum = 0;
    manifest >> checksum;
    for (int64_t tokens = 0; manifest >> tokens;) cached.tokens_in_file.push_back(tokens);
    if (checksum == Checksum(cached)) return cached;
  } catch (const Error& error) {
    if (!error.input_at_fault()) throw;
  }
  return std::nullopt;
}

void Build(const std::vector<Input>& files, const Tokenizer& tokenizer, const Path& folder,
           const TextOptions& options) {
  CreateFolder(folder);
  CachedTokens cached;
  for (const PrepareSummary& file :
       TokenizeFiles(files, tokenizer, folder / "tokens", true, options)) {
    cached.tokens_in_file.push_back(file.tokens);
  }
  cached.reader = std::make_unique<Shard>(folder / "tokens.bin", MegatronFormat);
  WriteFileAtomically(folder / "manifest", fmt::format("{}\n{}\n", Checksum(cached),
                                                       fmt::join(cached.tokens_in_file, "\n")));
}

void WaitForLock(OutputFile& lock, const Path& file) {
  constexpr std::chrono::milliseconds kPause(50);
  constexpr int kQuietPauses = 40;
  for (int pauses = 0; !lock.TryLock(); ++pauses) {
    if (pauses == kQuietPauses) Inform("waiting for another process to tokenize {}", file.string());
    std::this_thread::sleep_for(kPause);
  }
}

void RemoveDrafts(const Path& entry) {
  std::error_code ignored;
  for (const auto& item : std::filesystem::directory_iterator(entry, ignored)) {
    if (item.path().extension() == ".partial") std::filesystem::remove_all(item, ignored);
  }
}

}  // namespace

Path DefaultCacheFolder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && Path(cache).is_absolute()) return Path(cache) / "starmoe/tokens";
  const char* home = std::getenv("HOME");
  if (home == nullptr || *home == '\0') {
    Reject("there is no folder to cache tokens in: set data.cache, XDG_CACHE_HOME or HOME");
  }
  return Path(home) / ".cache/starmoe/tokens";
}

CachedTokens TokenizeThroughCache(const std::vector<Input>& files, const Tokenizer& tokenizer,
                                  const Path& cache_folder, const TextOptions& options) {
  const Path entry = cache_folder / Key(files, tokenizer, options);
  const Path ready = entry / "ready";
  if (auto cached = Open(ready)) return std::move(*cached);

  CreateFolder(entry);
  OutputFile lock(entry / "lock");
  WaitForLock(lock, files.front().path);
  std::error_code ignored;
  if (std::filesystem::exists(ready, ignored)) {
    if (auto cached = Open(ready)) return std::move(*cached);
    Warn("the cached tokens in {} are damaged; tokenizing again", entry.string());
    std::filesystem::remove_all(ready, ignored);
  }
  const Path draft = entry / fmt::format("{:08x}.partial", std::random_device()());
  try {
    Build(files, tokenizer, draft, options);
    Publish(draft, ready);
  } catch (const Error&) {
    std::filesystem::remove_all(draft, ignored);
    if (auto cached = Open(ready)) return std::move(*cached);
    throw;
  }
  RemoveDrafts(entry);  // Killed processes leave drafts behind.
  if (auto cached = Open(ready)) return std::move(*cached);
  Fail(ErrorCode::kDataLoss, "the tokens just written to {} do not read back", ready.string());
}

}  // namespace starmoe
