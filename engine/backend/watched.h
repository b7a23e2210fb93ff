#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace starmoe {

struct KernelCall {
  const char* name;
  double flops = 0;  // Only of products and attention.
  View used_rows;    // If not null, `flops` are for each of so many rows.
};

class KernelWatcher {
 public:
  virtual ~KernelWatcher() = default;
  virtual void Begin(const KernelCall& call) = 0;
  virtual void End() = 0;  // Not after a kernel that throws.
};

// Is `backend` in every way, and tells the watcher of each kernel. The watcher must outlive it.
std::unique_ptr<Backend> Watched(std::unique_ptr<Backend> backend, KernelWatcher& watcher);

}  // namespace starmoe
