#pragma once

#include <cstdint>
#include <memory>

#include "data/tokenizers/added_token.h"
#include "data/tokenizers/config.h"
#include "data/tokenizers/section.h"
#include "data/tokenizers/text_template.h"
#include "data/tokenizers/tokenizer.h"

namespace starmoe {

// The tokenizer that a tokenizer.json describes. Refusals name `file`.
std::unique_ptr<Tokenizer> BuildPipeline(Json document, const Path& file, TokenizerConfig config);

// Hashes the parts of a valid tokenizer.json that decide the ids of a text. Versions of the
// `tokenizers` package spell merges and defaults differently, and the hash does not show that.
uint64_t PipelineFingerprint(const Json& document, bool is_bpe, int32_t end_of_text,
                             bool splits_special_tokens);

// The formats that came before tokenizer.json, each translated into such a document. The special
// tokens that the format implies are named in `config`.

Json ReadGpt2Files(const Path& vocab_file, const Path& merges_file, TokenizerConfig& config);

Json ReadBertFile(const Path& vocab_file, TokenizerConfig& config);

// Reads the "post_processor" of a tokenizer.json.
TextTemplate ReadPostProcessor(const Section& section, int64_t vocab_size);

// A post-processor that puts these tokens around each text. One without an id is left out.
Json TemplateDocument(const AddedToken& start, const AddedToken& end);

}  // namespace starmoe
