#pragma once

#include <cstdint>

#include "data/tokenizers/added_token.h"
#include "data/tokenizers/section.h"
#include "data/tokenizers/text_template.h"

namespace starmoe {

// From the "post_processor" of a tokenizer.json.
TextTemplate ReadPostProcessor(const Section& section, int64_t vocab_size);

// A post-processor that puts these around each text. One without an id is left out.
Json TemplateDocument(const AddedToken& start, const AddedToken& end);

}  // namespace starmoe
