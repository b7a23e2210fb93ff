#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/section.h"

namespace starmoe {

// The "normalizer" of a tokenizer.json: rewrites text before it is split.
class Normalizer {
 public:
  explicit Normalizer(const Section& section) { Add(section); }

  bool empty() const { return stages_.empty(); }

  // The result lies in `text` or in `storage`.
  std::string_view Apply(std::string_view text, std::string& storage) const;

 private:
  void Add(const Section& section);
  void AddBert(const Section& section);

  std::vector<std::function<std::string(std::string_view)>> stages_;
};

}  // namespace starmoe
