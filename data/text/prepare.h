#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/text/documents.h"
#include "data/text/tokenizer.h"

namespace starmoe {

struct PrepareSummary {
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t skipped_rows = 0;  // Rows that have no text.
};

// Tokenizes text on all cores into PREFIX.bin and PREFIX.idx, which it replaces only on success.
PrepareSummary PrepareTokens(const std::vector<std::string>& patterns, const Tokenizer& tokenizer,
                             const Path& prefix, bool append_end_of_text,
                             const TextOptions& options = {});

// Does the same for files already found, and returns a summary of each.
std::vector<PrepareSummary> TokenizeFiles(const std::vector<Input>& files,
                                          const Tokenizer& tokenizer, const Path& prefix,
                                          bool append_end_of_text, const TextOptions& options);

}  // namespace starmoe
