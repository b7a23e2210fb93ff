#pragma once

#include <cstdint>
#include <vector>

#include "data/tokenizers/added_token.h"
#include "data/tokenizers/section.h"

namespace starmoe {

// The "post_processor" of a tokenizer.json: the tokens that go around a single text.
class PostProcessor {
 public:
  PostProcessor(const Section& section, int64_t vocab_size);

  void Apply(std::vector<int32_t>& tokens) const;

 private:
  void Add(const Section& section);
  void AddTemplate(const Section& section);
  int32_t ReadId(const Section& section) const;

  int64_t vocab_size_;
  std::vector<int32_t> before_;
  std::vector<int32_t> after_;
};

// A post-processor that puts these around each text. One without an id is left out.
Json TemplateDocument(const AddedToken& start, const AddedToken& end);

}  // namespace starmoe
