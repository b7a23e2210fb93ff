#include "engine/hub/download.h"

#include <absl/strings/escaping.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>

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
      : path_(std::move(path)), descriptor_(path_, O_RDWR | O_CREAT, "write") {}

  int64_t Size() const {
    const off_t size = lseek(descriptor_.get(), 0, SEEK_END);
    if (size < 0) FailOnFile("read", path_);
    return size;
  }

  void WriteAt(int64_t offset, std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_.get(), bytes.data(), bytes.size(), offset);
      if (count < 0 && errno != EINTR) FailOnFile("write", path_);
      if (count <= 0) continue;
      bytes.remove_prefix(count);
      offset += count;
    }
  }

  // The hash of `prefix` and the content, in hexadecimal.
  std::string Hash(const EVP_MD* kind, std::string_view prefix) const {
    const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(),
                                                                  EVP_MD_CTX_free);
    STARMOE_CHECK(hash != nullptr && EVP_DigestInit_ex(hash.get(), kind, nullptr) == 1);
    EVP_DigestUpdate(hash.get(), prefix.data(), prefix.size());
    std::string block(1 << 20, '\0');
    off_t offset = 0;
    while (const ssize_t count = pread(descriptor_.get(), block.data(), block.size(), offset)) {
      if (count < 0 && errno != EINTR) FailOnFile("read", path_);
      if (count < 0) continue;
      EVP_DigestUpdate(hash.get(), block.data(), count);
      offset += count;
    }
    std::string digest(EVP_MD_size(kind), '\0');
    EVP_DigestFinal_ex(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
    return absl::BytesToHexString(digest);
  }

  void Sync() {
    if (fsync(descriptor_.get()) != 0) FailOnFile("write", path_);
  }

 private:
  Path path_;
  Descriptor descriptor_;
};

// The hub's etag is a SHA-256 or a SHA-1: that of the content for a large file, and that of Git's
// blob for a small one. An etag of another form, as a mirror may give, says nothing of the content.
bool FitsEtag(const IncompleteFile& file, const std::string& etag) {
  const bool is_hash = (etag.size() == 40 || etag.size() == 64) &&
                       etag.find_first_not_of("0123456789abcdef") == std::string::npos;
  if (!is_hash) return true;
  const EVP_MD* kind = etag.size() == 40 ? EVP_sha1() : EVP_sha256();
  return file.Hash(kind, "") == etag ||
         file.Hash(kind, fmt::format("blob {}", file.Size()) + '\0') == etag;
}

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

// One try at the range that `request` names.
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
  const bool whole = file.Size() > request.last_byte.value_or(size - 1);
  if (response.failure.empty() && response.status / 100 == 2 && !whole) {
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

HttpResponse Download(HttpRequest request, const ExpectedFile& expected, const Path& path,
                      DownloadProgress& progress) {
  const int64_t size = expected.size;
  const Path incomplete = IncompletePath(path);
  if (SizeOnDisk(incomplete) > size) std::remove(incomplete.c_str());
  IncompleteFile file(incomplete);
  HttpResponse response;
  Backoff backoff;
  while ((request.first_byte = file.Size()) < size) {
    const int64_t end =
        request.first_byte + std::min(size - request.first_byte, expected.most_bytes_per_request);
    request.last_byte = end < size ? std::optional(end - 1) : std::nullopt;
    response = Continue(request, size, path, file, progress);
    if (file.Size() > request.first_byte) backoff = Backoff();
    if (file.Size() < end && (!response.transient || !backoff.Wait(response))) return response;
  }
  if (!FitsEtag(file, expected.etag)) {
    std::remove(incomplete.c_str());
    Fail(ErrorCode::kDataLoss,
         "{} arrived damaged: its checksum is not {}. It is deleted, and another run fetches it "
         "again; if that fails too, check HF_ENDPOINT and any proxy",
         progress.label(), expected.etag);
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
