#pragma once

#include <functional>
#include <map>
#include <string>

#include "engine/io/safetensors.h"

namespace starmoe {

// A memory-mapped state dict from torch.save, in the zip format or the one before PyTorch 1.6.
// Nothing in it is executed. A file that is damaged or holds anything but tensors is rejected.
class TorchFile {
 public:
  explicit TorchFile(const Path& path);

  const std::map<std::string, StoredTensor, std::less<>>& tensors() const { return tensors_; }

 private:
  MappedFile file_;
  std::map<std::string, StoredTensor, std::less<>> tensors_;
};

}  // namespace starmoe
