#include "data/text/prepare.h"

#include <omp.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <iterator>
#include <memory>
#include <span>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/inputs.h"
#include "data/text/megatron.h"
#include "data/text/passages.h"
#include "engine/base/error.h"
#include "engine/base/jobs.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

constexpr size_t kBatchBytesPerThread = 2 << 20;
constexpr int kThreadsPerLane = 4;  // About as many as one thread of gzip is sure to keep busy.

// Consecutive files, with a reader and an output of their own. A compressed file can only be read
// in order, so many cores are kept busy by reading several lanes at once.
struct Lane {
  Lane(std::span<const Input> files, size_t first, const Tokenizer& tokenizer, const Path& prefix,
       const TextOptions& options)
      : first_file(first),
        reader({files.begin(), files.end()}, tokenizer, options),
        writer(prefix, tokenizer.vocab_size()) {
    for (const Input& file : files) bytes += static_cast<double>(StampOf(file.path).bytes);
  }

  size_t first_file;
  double bytes = 1;  // Never 0, as progress is weighted by it.
  PassageReader reader;
  MegatronWriter writer;
  bool ended = false;
};

using Lanes = std::vector<std::unique_ptr<Lane>>;

// Splits the files into lanes of about equal size. The first writes to `prefix`.
Lanes SplitIntoLanes(std::span<const Input> files, const Tokenizer& tokenizer, const Path& prefix,
                     const TextOptions& options) {
  std::vector<int64_t> bytes_before = {0};
  for (const Input& file : files)
    bytes_before.push_back(bytes_before.back() + StampOf(file.path).bytes);
  const int64_t most = std::max(1, ThreadCount() / kThreadsPerLane);
  const int64_t lane_bytes = bytes_before.back() / most + 1;
  Lanes lanes;
  size_t first = 0;
  for (size_t end = 0; end <= files.size(); ++end) {
    const bool same_lane = bytes_before[end] / lane_bytes == bytes_before[first] / lane_bytes;
    if (same_lane && end < files.size()) continue;
    const Path out = first == 0 ? prefix : Path(fmt::format("{}.lane{}", prefix.string(), first));
    lanes.push_back(
        std::make_unique<Lane>(files.subspan(first, end - first), first, tokenizer, out, options));
    first = end;
  }
  return lanes;
}

struct Piece {
  Lane* lane;
  Passage passage;
  std::vector<int32_t> tokens;
};

using Batch = std::vector<Piece>;

Batch ReadLane(Lane* lane, int threads) {
  omp_set_num_threads(threads);  // Gives this thread the reader's share of the cores.
  Batch batch;
  for (size_t bytes = 0; bytes < kBatchBytesPerThread * threads;) {
    std::optional<Passage> passage = lane->reader.Next();
    lane->ended = !passage;
    if (!passage) break;
    bytes += sizeof(Piece) + passage->text.size();
    batch.push_back({lane, std::move(*passage)});
  }
  return batch;
}

// The lanes that have not ended share the batch.
Batch ReadBatch(const Lanes& lanes, int threads) {
  const auto open = std::ranges::count_if(lanes, [](const auto& lane) { return !lane->ended; });
  std::vector<std::future<Batch>> parts;
  for (const auto& lane : lanes) {
    if (lane->ended) continue;
    parts.push_back(std::async(std::launch::async, ReadLane, lane.get(), threads / open));
  }
  Batch batch;
  for (std::future<Batch>& part : parts) std::ranges::move(part.get(), std::back_inserter(batch));
  return batch;
}

void EncodeBatch(Batch& batch, const Tokenizer& tokenizer, bool append_end_of_text) {
  RunJobs(std::ssize(batch), [&](int64_t index) {
    Piece& piece = batch[index];
    piece.tokens = Encode(piece.passage, tokenizer);
    if (append_end_of_text && piece.passage.ends_document) {
      piece.tokens.push_back(tokenizer.end_of_text());
    }
  });
}

void WriteBatch(const Batch& batch, std::span<PrepareSummary> summaries) {
  for (const auto& [lane, passage, tokens] : batch) {
    lane->writer.Append(tokens);
    if (passage.ends_document) lane->writer.EndDocument();
    PrepareSummary& summary = summaries[lane->first_file + passage.file];
    summary.documents += passage.ends_document ? 1 : 0;
    summary.tokens += std::ssize(tokens);
  }
}

void CountSkippedRows(const Lanes& lanes, std::span<const Input> files,
                      std::span<PrepareSummary> summaries) {
  for (const auto& lane : lanes) {
    for (size_t file = lane->first_file; const int64_t rows : lane->reader.skipped_rows()) {
      if (rows > 0) Warn("{}: skipped {} rows that have no text", files[file].path.string(), rows);
      summaries[file++].skipped_rows = rows;
    }
  }
}

double ShareRead(const Lanes& lanes) {
  double read = 0, total = 0;
  for (const auto& lane : lanes) {
    read += lane->bytes * lane->reader.Progress();
    total += lane->bytes;
  }
  return read / total;
}

// Says nothing about a short job, and little when messages go to a log.
class ProgressLine {
 public:
  void Show(const Path& file, double share) {
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < std::chrono::seconds(MessagesReachTerminal() ? 1 : 30)) return;
    shown_ = now;
    WriteStatus(fmt::format("tokenizing {}: {:.0f}%", file.filename().string(), 100 * share));
  }

 private:
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace

std::vector<PrepareSummary> TokenizeFiles(const std::vector<Input>& files,
                                          const Tokenizer& tokenizer, const Path& prefix,
                                          bool append_end_of_text, const TextOptions& options) {
  if (append_end_of_text && tokenizer.end_of_text() < 0) {
    Reject("the tokenizer has no end-of-text token to put after each document");
  }
  std::vector<PrepareSummary> summaries(files.size());
  Lanes lanes = SplitIntoLanes(files, tokenizer, prefix, options);
  ProgressLine progress;
  const int threads = ThreadCount();
  // While one batch is encoded, the next is read and the one before is written.
  std::future<void> written;
  for (Batch batch = ReadBatch(lanes, threads); !batch.empty();) {
    const double share = ShareRead(lanes);
    auto next = std::async(std::launch::async, [&] { return ReadBatch(lanes, threads); });
    EncodeBatch(batch, tokenizer, append_end_of_text);
    progress.Show(files[batch[0].lane->first_file + batch[0].passage.file].path, share);
    if (written.valid()) written.get();
    written = std::async(std::launch::async, WriteBatch, std::move(batch), std::span(summaries));
    batch = next.get();
  }
  if (written.valid()) written.get();
  CountSkippedRows(lanes, files, summaries);
  MegatronWriter& writer = lanes[0]->writer;
  for (std::unique_ptr<Lane>& lane : std::span(lanes).subspan(1)) {
    writer.AppendDocumentsOf(lane->writer);
    lane.reset();  // Frees its disk space.
  }
  writer.Finish();
  return summaries;
}

PrepareSummary PrepareTokens(const std::vector<std::string>& patterns, const Tokenizer& tokenizer,
                             const Path& prefix, bool append_end_of_text,
                             const TextOptions& options) {
  const std::vector<Input> files = FindInputs(patterns);
  for (const Input& file : files) {
    if (file.is_shard())
      Reject("{} holds tokens, and only text can be tokenized", file.path.string());
  }
  if (!prefix.has_filename()) Reject("the output prefix '{}' lacks a file name", prefix.string());
  if (prefix.has_parent_path()) CreateFolder(prefix.parent_path());
  PrepareSummary total;
  for (const PrepareSummary& file :
       TokenizeFiles(files, tokenizer, prefix, append_end_of_text, options)) {
    total.documents += file.documents;
    total.tokens += file.tokens;
    total.skipped_rows += file.skipped_rows;
  }
  return total;
}

}  // namespace starmoe
