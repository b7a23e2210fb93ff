#pragma once

#include "engine/io/safetensors.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// Elements moved between a file and a device at a time, which bounds the host memory used.
inline constexpr int64_t kTransferElements = 1 << 20;

// Copies all of `from` into `to`, starting at its element `first`.
void LoadTensor(const StoredTensor& from, const Tensor& to, int64_t first);

}  // namespace starmoe
