#pragma once

#include <memory>
#include <utility>

#include "engine/backend/backend.h"
#include "engine/tensor/allocator.h"

namespace starmoe {

// A back end and the cache of its memory. It must outlive its tensors.
class Device {
 public:
  explicit Device(std::unique_ptr<Backend> backend)
      : backend_(std::move(backend)), allocator_(*backend_) {}

  Backend& backend() const { return *backend_; }
  Allocator& allocator() { return allocator_; }

 private:
  std::unique_ptr<Backend> backend_;
  Allocator allocator_;
};

}  // namespace starmoe
