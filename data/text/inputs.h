#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "data/tables/file_format.h"
#include "data/text/shard.h"

namespace starmoe {

// How the text is to be found in a user's files.
struct TextOptions {
  std::string field = "text";      // The field of JSON, or the column of a table.
  std::string encoding = "utf-8";  // Applies to non-UTF-8 files without a byte-order mark.
};

// One of a corpus's files: text, or a shard of tokens.
struct Input {
  Input(Path file, ShardFormat format = nullptr) : path(std::move(file)), shard_format(format) {}

  bool is_shard() const { return shard_format != nullptr; }

  // The format of a file of text.
  FileFormat Format(const TextOptions& options) const {
    return is_prose ? FileFormat::kProse : FormatOf(path, options.encoding, options.field);
  }

  Path path;  // A Megatron pair is named by its .bin file.
  ShardFormat shard_format;
  bool is_prose = false;  // The user wrote "text:", which overrides the file's looks.
};

// Expands file names, Megatron prefixes and globs of either. Each must match something. One that
// starts with "uint16:" or "uint32:" names files of bare tokens, and one with "text:" prose.
std::vector<Input> FindInputs(const std::vector<std::string>& patterns);

// Whether any input is text rather than tokens.
bool NeedsTokenizer(std::span<const Input> inputs);

// Removes the inputs that have the bytes of a held-out one, under any name, and returns them.
std::vector<Input> RemoveHeldOut(std::vector<Input>& inputs, std::span<const Input> held_out);

}  // namespace starmoe
