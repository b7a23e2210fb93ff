#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/base/shape.h"

namespace starmoe {

struct KernelCall {
  const char* name;
  DType dtype;

  // A matmul has [M, N, K], after any number of groups. Attention has [batch, heads, key and value
  // heads, positions, head width]. The rest have their main operand's rows and columns.
  Shape sizes;
  const char* form = "";  // Which of a matmul's two operands are transposed, as in "NT".

  // Matmuls and attention count arithmetic, and the others the memory that they read and write.
  double flops = 0, bytes = 0;

  // The costs are for `rows` rows. Unless `used_rows` is null, it holds how many are processed.
  int64_t rows = 0;
  View used_rows;

  bool may_fall_back = false;  // Whether Backend::LastImplementation says what ran the kernel.
};

class KernelWatcher {
 public:
  virtual ~KernelWatcher() = default;
  virtual void Begin(const KernelCall& call) = 0;

  // End is not called after a kernel that throws. See Backend::LastImplementation.
  virtual void End(const KernelCall& call, const char* implementation) = 0;
};

// Wraps `backend` so that the watcher is told of each kernel. The watcher must outlive the result.
std::unique_ptr<Backend> Watched(std::unique_ptr<Backend> backend, KernelWatcher& watcher);

}  // namespace starmoe
