#include "data/text/corpus.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/megatron.h"
#include "data/text/shard_record.h"
#include "data/text/spread_sample.h"
#include "engine/base/error.h"

namespace starmoe {
namespace {

constexpr int64_t kAnyVocabulary = std::numeric_limits<int64_t>::max();
constexpr int64_t kCacheEntryBytes = 32 << 20;

// The leading text files that share a cache entry. An entry for each small file would idle the
// cores and use up memory maps; one for all would be rebuilt whole for any change.
std::vector<Input> LeadingTextFiles(std::span<const Input> inputs) {
  std::vector<Input> files;
  int64_t bytes = 0;
  for (const Input& input : inputs) {
    if (input.is_shard()) break;
    bytes += StampOf(input.path).bytes;
    if (bytes > kCacheEntryBytes && !files.empty()) break;
    files.push_back(input);
  }
  return files;
}

}  // namespace

Corpus::Corpus(std::span<const Input> inputs, const Tokenizer* tokenizer, const Path& cache_folder,
               const TextOptions& options) {
  for (std::span<const Input> rest = inputs; !rest.empty();) {
    if (rest.front().is_shard()) {
      const auto reader =
          std::make_shared<const Shard>(rest.front().path, rest.front().shard_format);
      CheckAgainstRecord(*reader);
      Add(reader->path(), reader->tokens(), reader, 0);
      rest = rest.subspan(1);
      continue;
    }
    const std::vector<Input> files = LeadingTextFiles(rest);
    if (tokenizer == nullptr) Reject("{} is text, which needs a tokenizer", files[0].path.string());
    CachedTokens cached = TokenizeThroughCache(files, *tokenizer, cache_folder, options);
    const std::shared_ptr<const Shard> reader = std::move(cached.reader);
    const int64_t start = tokens_;
    for (size_t i = 0; i < files.size(); ++i) {
      Add(files[i].path, cached.tokens_in_file.at(i), reader, tokens_ - start);
    }
    rest = rest.subspan(files.size());
  }
}

void Corpus::Add(const Path& file, int64_t tokens, std::shared_ptr<const Shard> reader,
                 int64_t first_in_reader) {
  origins_.push_back({file, tokens_, tokens, std::move(reader), first_in_reader});
  tokens_ += tokens;
}

Corpus Corpus::Slice(int64_t first_token, int64_t tokens) const {
  STARMOE_CHECK(first_token >= 0 && tokens >= 0 && first_token + tokens <= tokens_);
  Corpus slice = *this;
  slice.start_ += first_token;
  slice.tokens_ = tokens;
  return slice;
}

std::string Corpus::name() const {
  const std::string first = origins_.front().file;
  return origins_.size() == 1 ? first
                              : fmt::format("{} (with {} more)", first, origins_.size() - 1);
}

int64_t Corpus::Samples(int64_t seq_len) const {
  STARMOE_CHECK(seq_len > 0);
  return std::max<int64_t>(tokens_ - 1, 0) / seq_len;
}

void Corpus::Read(int64_t first_token, std::span<int32_t> out, int64_t vocab_size) const {
  STARMOE_CHECK(first_token >= 0 && first_token + std::ssize(out) <= tokens_);
  first_token += start_;
  while (!out.empty()) {
    const Origin& origin =
        *(std::ranges::upper_bound(origins_, first_token, {}, &Origin::first_token) - 1);
    const int64_t offset = first_token - origin.first_token;
    const std::span<int32_t> part = out.first(std::min(std::ssize(out), origin.tokens - offset));
    origin.reader->Read(origin.first_in_reader + offset, part);
    const auto bad = std::ranges::find_if(part, [&](int32_t token) { return token >= vocab_size; });
    if (bad != part.end()) {
      Reject("{} has the token {} at position {}, outside the model's vocabulary of {}",
             origin.file.string(), *bad, offset + (bad - part.begin()), vocab_size);
    }
    first_token += std::ssize(part);
    out = out.subspan(part.size());
  }
}

bool Corpus::RecordsDocuments() const {
  return std::ranges::all_of(
      origins_, [](const Origin& origin) { return origin.reader->format() == MegatronFormat; });
}

void Corpus::FindDocuments() {
  std::vector<int64_t> starts;
  const Shard* last = nullptr;
  for (const Origin& origin : origins_) {
    if (std::exchange(last, origin.reader.get()) == origin.reader.get()) continue;
    if (last->format() != MegatronFormat) {
      Reject(
          "data.mask_documents needs the bounds of documents, which {} does not record; text and "
          "Megatron's files do",
          origin.file.string());
    }
    starts.push_back(origin.first_token);
    for (const int64_t start : MegatronDocumentStarts(last->path()))
      starts.push_back(origin.first_token + start);
  }
  document_starts_ = std::make_shared<const std::vector<int64_t>>(std::move(starts));
}

void Corpus::AppendPositions(int64_t first_token, int64_t count,
                             std::vector<int32_t>& positions) const {
  if (!document_starts_) return;
  first_token += start_;
  auto next = std::ranges::upper_bound(*document_starts_, first_token);
  for (int64_t token = first_token, start = token; token < first_token + count; ++token) {
    while (next != document_starts_->end() && *next <= token) start = *next++;
    positions.push_back(static_cast<int32_t>(token - start));
  }
}

// Each stretch is decoded after the token before it, which keeps its leading space.
int64_t Corpus::TargetBytes(int64_t samples, int64_t seq_len, const Tokenizer& tokenizer) const {
  constexpr int64_t kStretch = 1 << 16;
  const int64_t targets = samples * seq_len;
  int64_t bytes = 0;
  std::vector<int32_t> ids;
  for (int64_t first = 0; first < targets; first += kStretch) {
    ids.resize(std::min(kStretch, targets - first) + 1);
    Read(first, ids, kAnyVocabulary);
    bytes += std::ssize(tokenizer.Decode(ids)) - std::ssize(tokenizer.Decode({ids.data(), 1}));
  }
  return bytes;
}

void Corpus::CheckVocabulary(int64_t vocab_size, int64_t budget) const {
  ForEachSpreadWindow(tokens_, budget, [&](int64_t first, std::span<int32_t> window) {
    Read(first, window, vocab_size);
  });
}

int32_t Corpus::LargestToken(int64_t budget) const {
  int32_t largest = 0;
  ForEachSpreadWindow(tokens_, budget, [&](int64_t first, std::span<int32_t> window) {
    Read(first, window, kAnyVocabulary);
    largest = std::max(largest, std::ranges::max(window));
  });
  return largest;
}

uint64_t Corpus::Origin::Checksum() const {
  return HashSpreadWindows(tokens, 1 << 18, [&](int64_t first, std::span<int32_t> window) {
    reader->Read(first_in_reader + first, window);
  });
}

std::vector<const Corpus::Origin*> Corpus::OriginsIn(std::span<const Corpus> corpora) {
  std::vector<const Origin*> found;
  for (const Corpus& corpus : corpora) {
    for (const Origin& origin : corpus.origins_) {
      const int64_t offset = origin.first_token - corpus.start_;
      if (offset < corpus.tokens_ && offset + origin.tokens > 0) found.push_back(&origin);
    }
  }
  return found;
}

std::optional<std::pair<Path, Path>> Corpus::FindTwinFiles(std::span<const Corpus> one,
                                                           std::span<const Corpus> other,
                                                           int64_t least_tokens) {
  std::set<int64_t> lengths;
  std::map<uint64_t, const Origin*> by_checksum;
  for (const Origin* origin : OriginsIn(other)) {
    if (origin->tokens <= least_tokens) continue;
    lengths.insert(origin->tokens);
    by_checksum.emplace(origin->Checksum(), origin);
  }
  for (const Origin* origin : OriginsIn(one)) {
    if (!lengths.contains(origin->tokens)) continue;
    const auto found = by_checksum.find(origin->Checksum());
    if (found == by_checksum.end()) continue;
    const Origin& twin = *found->second;
    // Two slices of one corpus share the file in which it is cut.
    if (twin.reader == origin->reader && twin.first_in_reader == origin->first_in_reader) continue;
    return std::pair(origin->file, twin.file);
  }
  return std::nullopt;
}

uint64_t Corpus::fingerprint(int64_t budget) const {
  return HashSpreadWindows(tokens_, budget, [&](int64_t first, std::span<int32_t> window) {
    Read(first, window, kAnyVocabulary);
  });
}

}  // namespace starmoe
