#pragma once

// GINC (arXiv 2111.02080): text from a mixture of hidden Markov models, the concepts. A state is an
// entity and one of its properties, and emits one fixed symbol.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/config/fields.h"

namespace starmoe {

struct GincConfig {
  int64_t symbols = 50;
  int64_t entities = 10;
  int64_t properties = 10;
  int64_t concepts = 5;
  int64_t documents = 1000;
  int64_t document_length = 10240;
  int64_t valid_documents = 100;
  int64_t valid_length = 1024;
  int64_t seed = 0;

  void Describe(Fields& f);
};

struct GincToken {
  uint8_t symbol, concept_id, entity, property;
};

class Ginc {
 public:
  using Probabilities = std::vector<double>;
  using Transitions = std::vector<Probabilities>;  // [from][to]

  struct Concept {
    Probabilities start;  // Indexed by entity * properties + property.
    Transitions properties;
  };

  explicit Ginc(const GincConfig& config);

  // Samples documents end to end, each from one concept. Splits of different names are independent.
  std::vector<GincToken> Sample(std::string_view split, int64_t documents, int64_t length) const;

  // The mean loss of the best possible prediction, in the first `samples` windows of `seq_len`
  // tokens of a stream of documents of one length. It knows the models, and sees only its window.
  // It is NaN for a corpus of so many states that this would take long.
  double BayesLoss(std::span<const GincToken> stream, int64_t document_length, int64_t seq_len,
                   int64_t samples) const;

  const Transitions& entities() const { return entities_; }
  const std::vector<Concept>& concepts() const { return concepts_; }

 private:
  GincConfig config_;
  std::vector<uint8_t> symbol_of_state_;
  Transitions entities_;  // Shared by the concepts.
  std::vector<Concept> concepts_;
};

}  // namespace starmoe
