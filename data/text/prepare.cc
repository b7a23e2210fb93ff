#include "data/text/prepare.h"

#include <omp.h>

#include <chrono>
#include <exception>
#include <future>
#include <utility>

#include "data/core/file_system.h"
#include "data/text/inputs.h"
#include "data/text/megatron.h"
#include "data/text/passages.h"
#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

constexpr size_t kBatchBytesPerThread = 2 << 20;

std::vector<Passage> ReadBatch(PassageReader& reader, size_t batch_bytes) {
  std::vector<Passage> batch;
  for (size_t bytes = 0; bytes < batch_bytes;) {
    std::optional<Passage> passage = reader.Next();
    if (!passage) break;
    bytes += sizeof(Passage) + passage->text.size();
    batch.push_back(std::move(*passage));
  }
  return batch;
}

std::vector<std::vector<int32_t>> EncodeBatch(const std::vector<Passage>& batch,
                                              const Tokenizer& tokenizer) {
  std::vector<std::vector<int32_t>> tokens(batch.size());
  std::exception_ptr failure;
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < batch.size(); ++i) {
    try {
      tokens[i] = Encode(batch[i], tokenizer);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  return tokens;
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

std::vector<PrepareSummary> TokenizeFiles(const std::vector<Path>& files,
                                          const Tokenizer& tokenizer, const Path& prefix,
                                          bool append_end_of_text, const std::string& text_field) {
  if (append_end_of_text && tokenizer.end_of_text() < 0) {
    Reject("the tokenizer has no end-of-text token to put after each document");
  }
  std::vector<PrepareSummary> summaries(files.size());
  PassageReader reader(files, tokenizer, text_field);
  MegatronWriter writer(prefix, tokenizer.vocab_size());
  ProgressLine progress;
  const size_t batch_bytes = kBatchBytesPerThread * omp_get_max_threads();
  const auto write = [&](const std::vector<Passage>& batch,
                         const std::vector<std::vector<int32_t>>& tokens) {
    const int32_t end_of_text = tokenizer.end_of_text();
    for (size_t i = 0; i < batch.size(); ++i) {
      PrepareSummary& summary = summaries[batch[i].file];
      writer.Append(tokens[i]);
      summary.tokens += std::ssize(tokens[i]);
      if (!batch[i].ends_document) continue;
      if (append_end_of_text) writer.Append({&end_of_text, 1});
      writer.EndDocument();
      summary.tokens += append_end_of_text ? 1 : 0;
      ++summary.documents;
    }
  };
  // While one batch is encoded, the next is read and the one before is written.
  std::future<void> written;
  for (std::vector<Passage> batch = ReadBatch(reader, batch_bytes); !batch.empty();) {
    const double share = reader.Progress();
    auto next = std::async(std::launch::async, [&] { return ReadBatch(reader, batch_bytes); });
    std::vector<std::vector<int32_t>> tokens = EncodeBatch(batch, tokenizer);
    progress.Show(files[batch.back().file], share);
    if (written.valid()) written.get();
    written = std::async(std::launch::async, write, std::move(batch), std::move(tokens));
    batch = next.get();
  }
  if (written.valid()) written.get();
  writer.Finish();
  return summaries;
}

PrepareSummary PrepareTokens(const std::vector<std::string>& patterns, const Tokenizer& tokenizer,
                             const Path& prefix, bool append_end_of_text,
                             const std::string& text_field) {
  std::vector<Path> files;
  for (const Input& input : FindInputs(patterns)) {
    if (input.kind != Input::Kind::kText) {
      Reject("{} holds tokens, and only text can be tokenized", input.path.string());
    }
    files.push_back(input.path);
  }
  if (!prefix.has_filename()) Reject("the output prefix '{}' lacks a file name", prefix.string());
  if (prefix.has_parent_path()) CreateFolder(prefix.parent_path());
  PrepareSummary total;
  for (const PrepareSummary& file :
       TokenizeFiles(files, tokenizer, prefix, append_end_of_text, text_field)) {
    total.documents += file.documents;
    total.tokens += file.tokens;
  }
  return total;
}

}  // namespace starmoe
