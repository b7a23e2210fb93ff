#pragma once

#include "recipes/model/stored_model.h"
#include "recipes/tasks/evaluation_plan.h"

namespace starmoe {

// A limit on memory, and what the work on a model needs of it beside the weights.
struct MemoryBudget {
  double gib = 0;           // 0 for whatever is free.
  int64_t pass_tokens = 0;  // The most tokens in a forward pass.
  int64_t host_bytes = 0;   // What the work must hold outside tensors.

  // The budget of a command that reads its data by `config`, in sequences of up to `seq_len`.
  static MemoryBudget Of(const EvaluationConfig& config, int64_t seq_len, int64_t host_bytes = 0);
};

// How a model's weights are held.
struct Residence {
  bool by_layer;
  int64_t spare_bytes;  // As in MemoryPlan.
};

// The memory of a model's weights on one rank.
int64_t WeightBytes(const ModelConfig& config, Precision precision, const Mesh& mesh);

// Holds the weights whole if they fit. Rejects a limit that even one layer at a time would exceed.
// Every rank calls it, and gets the same.
Residence ChooseResidence(const StoredModel& stored, Precision precision,
                          const MemoryBudget& budget, Device& device);

}  // namespace starmoe
