#pragma once

#include "data/text/shard.h"

// The formats of shards that have no index.

namespace starmoe {

// llm.c's format: a header of 256 int32, then 16-bit or 32-bit tokens.
ShardLayout LlmcFormat(const Path& file, std::span<const std::byte> content);

// Bare tokens, as nanoGPT writes them. Nothing in such a file tells their type, nor tells it from a
// Megatron file that has lost its index, so the user must name the type.
ShardLayout Uint16Format(const Path& file, std::span<const std::byte> content);
ShardLayout Uint32Format(const Path& file, std::span<const std::byte> content);

}  // namespace starmoe
