#pragma once

#include <cstdint>
#include <string_view>

#include "engine/base/file.h"
#include "engine/io/metrics.h"

namespace starmoe {

// A TensorBoard log. TensorBoard only opens files with "tfevents" in their name.
class EventFile {
 public:
  // Starts the file afresh.
  explicit EventFile(const Path& file);

  // Writes the scalars among `metrics`, unbuffered. `wall_time` is in seconds since 1970.
  void Write(int64_t step, const Metrics& metrics, double wall_time);

 private:
  void WriteRecord(std::string_view payload);

  OutputFile file_;
};

}  // namespace starmoe
