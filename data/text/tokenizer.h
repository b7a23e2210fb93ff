#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/text/documents.h"
#include "data/text/inputs.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// Trains SentencePiece BPE with byte fallback on a sample of the text among the inputs. The
// vocabulary is smaller than `vocab_size` if the text is too short to fill it.
std::unique_ptr<Tokenizer> TrainTokenizer(std::vector<Input> inputs, int64_t vocab_size,
                                          const TextOptions& options = {});

// Up to 4 MiB of short excerpts, drawn evenly from all of the files; always the same ones.
std::vector<std::string> SampleText(const std::vector<Input>& files,
                                    const TextOptions& options = {});

// Cuts the excerpts at rare characters, which a tokenizer is to spell in bytes, so that at most
// `max_characters` different ones remain. The space is always among them.
std::vector<std::string> KeepCommonCharacters(const std::vector<std::string>& excerpts,
                                              int64_t max_characters);

}  // namespace starmoe
