#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "engine/base/file.h"
#include "engine/hub/http.h"

namespace starmoe {

// A status line for one file: lively on a terminal, and a line every half minute in a log.
class DownloadProgress {
 public:
  DownloadProgress(std::string label, int64_t size) : label_(std::move(label)), size_(size) {}

  void Show(int64_t bytes);
  void Finish() const;

  const std::string& label() const { return label_; }

 private:
  std::string label_;
  int64_t size_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point next_ = start_;
};

// Returns -1 if there is no such file.
int64_t SizeOnDisk(const Path& path);

// Where the bytes of `path` gather until they are all there.
Path IncompletePath(const Path& path);

// The size and checksum that a download must have.
struct ExpectedFile {
  int64_t size;
  std::string etag;  // It is checked if it is a hash, as it is on the hub.

  // The hub's storage refuses to send more than 50 GB at once, so a large file comes in ranges.
  int64_t most_bytes_per_request = int64_t{4} << 30;
};

// Brings the file that `request` names to `path`, going on from what an earlier call left. Gives up
// once several tries in a row have brought nothing new. Unless `path` is then whole, the response
// that it returns says why. Bytes of the wrong size or hash are deleted, with kDataLoss.
HttpResponse Download(HttpRequest request, const ExpectedFile& expected, const Path& path,
                      DownloadProgress& progress);

}  // namespace starmoe
