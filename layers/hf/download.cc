#include "layers/hf/download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe {
namespace {

// Files below this size come too fast for a line in a log at each end.
constexpr int64_t kLargeFile = 16 << 20;

// The start of a file. Bytes are written at their own offsets and never cut off, so that where
// locks do not work, processes that fetch the same file only repeat each other's writes.
class IncompleteFile {
 public:
  explicit IncompleteFile(Path path)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) FailOnFile("write", path_);
  }
  ~IncompleteFile() { close(descriptor_); }
  IncompleteFile(const IncompleteFile&) = delete;
  IncompleteFile& operator=(const IncompleteFile&) = delete;

  int64_t Size() const {
    const off_t size = lseek(descriptor_, 0, SEEK_END);
    if (size < 0) FailOnFile("read", path_);
    return size;
  }

  void WriteAt(int64_t offset, std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
      if (count < 0 && errno != EINTR) FailOnFile("write", path_);
      if (count <= 0) continue;
      bytes.remove_prefix(count);
      offset += count;
    }
  }

  void Sync() {
    if (fsync(descriptor_) != 0) FailOnFile("write", path_);
  }

 private:
  Path path_;
  int descriptor_;
};

// Where in the file a body starts, or -1 if it is not the part that was asked for. A server is free
// to ignore a range and send everything.
int64_t StartOfBody(const HttpResponse& response, int64_t asked, int64_t size) {
  if (response.status == 200) {
    const std::string length = response.Header("content-length");
    return length.empty() || length == std::to_string(size) ? 0 : -1;
  }
  const std::string range = response.Header("content-range");
  const bool fits = range.starts_with(fmt::format("bytes {}-", asked)) &&
                    range.ends_with(fmt::format("/{}", size));
  return fits ? asked : -1;
}

// One try at the rest of the file.
HttpResponse Continue(HttpRequest& request, int64_t size, const Path& path, IncompleteFile& file,
                      DownloadProgress& progress) {
  int64_t offset = -1;
  request.take = [&](const HttpResponse& response, std::string_view block) {
    if (offset < 0) offset = StartOfBody(response, request.first_byte, size);
    if (offset < 0 || std::ssize(block) > size - offset) {
      std::remove(IncompletePath(path).c_str());
      Fail(ErrorCode::kDataLoss, "{} should have {} bytes, but the server sent something else",
           progress.label(), size);
    }
    file.WriteAt(offset, block);
    offset += std::ssize(block);
    progress.Show(offset);
  };
  HttpResponse response = Send(request);
  if (response.failure.empty() && response.status / 100 == 2 && file.Size() < size) {
    response.failure = "the data ended early";
    response.transient = true;
  }
  return response;
}

}  // namespace

void DownloadProgress::Show(int64_t bytes) {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_) return;
  const bool terminal = MessagesReachTerminal(), first = next_ == start_;
  next_ = now + std::chrono::milliseconds(terminal ? 200 : 30'000);
  if (first && !terminal && size_ < kLargeFile) return;
  WriteStatus(
      fmt::format("downloading {}: {} of {}", label_, HumanBytes(bytes), HumanBytes(size_)));
}

void DownloadProgress::Finish() const {
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start_;
  Inform("downloaded {}: {} in {}", label_, HumanBytes(size_), HumanDuration(taken.count()));
}

int64_t SizeOnDisk(const Path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  return error ? -1 : size;
}

Path IncompletePath(const Path& path) { return path.string() + ".incomplete"; }

HttpResponse Download(HttpRequest request, int64_t size, const Path& path,
                      DownloadProgress& progress) {
  const Path incomplete = IncompletePath(path);
  if (SizeOnDisk(incomplete) > size) std::remove(incomplete.c_str());
  IncompleteFile file(incomplete);
  HttpResponse response;
  Backoff backoff;
  while ((request.first_byte = file.Size()) < size) {
    response = Continue(request, size, path, file, progress);
    if (file.Size() == size) break;
    if (file.Size() > request.first_byte) backoff = Backoff();
    if (!response.transient || !backoff.Wait(response)) return response;
  }
  file.Sync();
  // Without locks another process may have finished first, and taken the name with it.
  if (SizeOnDisk(incomplete) == size && std::rename(incomplete.c_str(), path.c_str()) != 0 &&
      errno != ENOENT) {
    FailOnFile("create", path);
  }
  SyncFolder(path.parent_path());
  return response;
}

}  // namespace starmoe
