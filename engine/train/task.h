#pragma once

#include <cstdint>

#include "engine/io/metrics.h"
#include "engine/optim/schedule.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

// The part of an optimizer step that one forward pass covers on this rank. The ranks' passes at one
// time take consecutive samples.
struct MicroBatch {
  int64_t step;          // The first step is 1.
  int64_t first_sample;  // Samples are counted from the start of the run, across epochs.
  int64_t samples;
  double share;             // This batch's share of the step's samples on all ranks.
  bool recompute;           // Save memory by running each block again in backward.
  bool diagnose;            // The step will be logged, so Diagnose will be called.
  int64_t epoch_steps = 0;  // The steps in an epoch; 0 in a run by steps.
  SchedulePoint schedule;
};

// What is being learned: a model, its data and its loss. A task keeps no position of its own, which
// is why any task resumes exactly. Every rank makes every call.
class Task {
 public:
  // This rank's terms, which add up over the ranks. The losses are fp32 scalars, left on the
  // device.
  struct StepResult {
    Tensor loss;      // The step's mean, without auxiliary terms.
    Tensor aux_loss;  // The auxiliary terms, as weighted in the objective.
    int64_t tokens;
  };

  virtual ~Task() = default;

  // Runs the model while a tape records, and adds the micro-batch's share to the objective.
  virtual void Forward(const MicroBatch& batch) = 0;

  // Runs after the step's last micro-batch.
  virtual StepResult CollectLosses() = 0;

  // Runs after the optimizer's update, for state that does not learn by gradient.
  virtual void UpdateState() = 0;

  // Adds further metrics of the step just finished.
  virtual void Diagnose(Metrics& metrics) = 0;

  // Scores held-out data, if there is any. Must leave the model as it was.
  virtual void Evaluate(int64_t micro_batch_size, Metrics& metrics) = 0;
};

}  // namespace starmoe
