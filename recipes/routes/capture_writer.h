#pragma once

#include "engine/io/safetensors.h"
#include "recipes/probe/host_routing.h"

namespace starmoe {

// Streams the file that CaptureFile reads, with each token's id added.
class CaptureWriter {
 public:
  struct Layout {
    std::vector<int64_t> layers;
    int64_t tokens, width, experts;
    int64_t longest_route;
  };

  // Rejects a capture that the disk has no room for. `path` appears only once it is whole.
  CaptureWriter(Path path, Layout layout);
  ~CaptureWriter();
  CaptureWriter(const CaptureWriter&) = delete;
  CaptureWriter& operator=(const CaptureWriter&) = delete;

  // Each takes the next T tokens. A layer with fewer experts or shorter routes is padded.
  void AddTokens(std::span<const int32_t> ids, std::span<const int32_t> sources);
  void AddLayer(int64_t layer, std::span<const float> inputs, const HostRouting& routing,
                std::span<const geometry::Route> routes);

  void Finish();

 private:
  Path path_, draft_;
  Layout layout_;
  SafetensorsWriter file_;
};

}  // namespace starmoe
