#pragma once

#include "engine/io/safetensors.h"
#include "engine/params/part.h"

namespace starmoe {

// Elements moved between a file and a device at a time, which bounds the host memory used.
inline constexpr int64_t kTransferElements = 1 << 20;

// Lets go of a mapped file's pages, so that a model is not counted twice in a job's memory.
void ForgetMappedPages(std::span<const std::byte> bytes);

// The same for some of a tensor's bytes, and for the neighbours that reading them may have mapped.
void ForgetMappedPages(const StoredTensor& tensor, std::span<const std::byte> bytes);

// `from` holds a tensor's elements from `first` on. Reads those of them that belong in `to`.
void LoadTensor(const StoredTensor& from, const Part& to, int64_t first);

enum class SyncToDisk : bool { kNo, kYes };

// Writes this rank's fp32 parts as a safetensors file. Throws if a value is not finite.
void SaveTensors(const Path& file, const NamedParts& parts, SyncToDisk sync);

}  // namespace starmoe
