#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/text/documents.h"

namespace starmoe {

// Up to 4 MiB of short excerpts, drawn evenly from all of the files; always the same ones.
std::vector<std::string> SampleText(const std::vector<Input>& files,
                                    const TextOptions& options = {});

// Cuts the excerpts at rare characters, which a tokenizer is to spell in bytes, so that at most
// `max_characters` different ones remain. The space is always among them.
std::vector<std::string> KeepCommonCharacters(const std::vector<std::string>& excerpts,
                                              int64_t max_characters);

}  // namespace starmoe
