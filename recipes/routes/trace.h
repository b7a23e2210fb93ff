#pragma once

// One pass over a caller's own inputs, with all that it computes copied to the host.

#include "data/vision/image.h"
#include "recipes/model/stored_model.h"
#include "recipes/probe/replay.h"

namespace starmoe {

// Tokenizes a text as the model's data would be.
std::vector<int32_t> TokensOfText(const std::string& text, const StoredModel& stored,
                                  const Tokenizer& tokenizer);

// These reject inputs that are empty, too long or outside the vocabulary, and call them `noun`.
ModelInput InputOfTokens(const std::vector<std::vector<int32_t>>& sequences,
                         const StoredModel& stored, const char* noun);
ModelInput InputOfImages(std::span<const Image> images, const StoredModel& stored);

// What to change for this pass alone.
struct Intervention {
  std::map<int64_t, GivenRoutes> routes;  // By layer.
  std::vector<std::string> leave_out;     // As in model.moe.leave_out, and in addition to it.
};

struct Trace {
  struct Layer {
    int64_t longest;               // At least k.
    std::vector<int32_t> experts;  // [T, longest], best first, with -1 for none.
    std::vector<float> weights;    // [T, longest]
    std::vector<float> scores;     // [T,E]
    std::vector<float> inputs;     // [T,D]
  };

  std::vector<float> logits;  // [T, vocabulary], or [B, labels].
  std::map<int64_t, Layer> layers;
};

Trace TracePass(const StoredModel& stored, const Model& model, const ModelInput& input,
                const Intervention& changes = {});

}  // namespace starmoe
