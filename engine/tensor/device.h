#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "engine/backend/backend.h"
#include "engine/tensor/allocator.h"

namespace starmoe {

// Fused ops that can each be replaced by the ops that they fuse, to find a fault or measure a gain.
struct Fusions {
  bool router = true;
  bool hebbian = true;
  bool epilogues = true;
  bool aligned_head = true;
};

// A back end, the cache of its memory, and its link to other ranks. It must outlive its tensors.
class Device {
 public:
  explicit Device(std::unique_ptr<Backend> backend, const Rendezvous& ranks = {})
      : backend_(std::move(backend)), allocator_(*backend_) {
    if (ranks.mesh.ranks > 1) Connect(backend_->NewCommunicator(ranks));
  }

  ~Device() {
    if (before_destruction_) before_destruction_();
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // Whoever lends tensors to code with its own lifetimes, as Python has, takes them back here.
  void BeforeDestruction(std::function<void()> action) { before_destruction_ = std::move(action); }

  Backend& backend() const { return *backend_; }
  Allocator& allocator() { return allocator_; }

  const Fusions& fusions() const { return fusions_; }
  void set_fusions(const Fusions& fusions) { fusions_ = fusions; }

  // A device can also be connected later, but before a model is built on it.
  Communicator& communicator() const { return *communicator_; }
  const Mesh& mesh() const { return communicator_->mesh(); }
  void Connect(std::unique_ptr<Communicator> communicator) {
    communicator_ = std::move(communicator);
  }

 private:
  std::unique_ptr<Backend> backend_;
  Allocator allocator_;
  Fusions fusions_;
  std::function<void()> before_destruction_;
  std::unique_ptr<Communicator> communicator_ = std::make_unique<Communicator>();
};

}  // namespace starmoe
