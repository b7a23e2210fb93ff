#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "engine/base/file.h"
#include "layers/hf/http.h"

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

// -1 if there is no such file.
int64_t SizeOnDisk(const Path& path);

// Where the bytes of `path` gather until they are all there.
Path IncompletePath(const Path& path);

// Brings the `size` bytes that `request` names to `path`, going on from what an earlier call left.
// Gives up once several tries in a row have brought nothing new. Unless `path` is then whole, the
// response that it returns says why.
HttpResponse Download(HttpRequest request, int64_t size, const Path& path,
                      DownloadProgress& progress);

}  // namespace starmoe
