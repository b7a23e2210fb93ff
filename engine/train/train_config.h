#pragma once

#include <cstdint>

#include "engine/base/portable.h"
#include "engine/config/fields.h"
#include "engine/params/parameters.h"

namespace starmoe {

struct TrainConfig {
  int64_t epochs = 0;
  int64_t steps = 1000;  // 0 until the data has decided.
  int64_t batch_size = 16;
  int64_t micro_batch_size = 16;
  bool recompute = false;
  int64_t log_every = 10;
  int64_t eval_every = 200;
  double time_limit_minutes = 0;
  std::vector<std::string> only, freeze;
  std::string branch_from;
  int64_t epoch_steps = 0;  // FitTo sets this in a run by epochs.

  void Describe(Fields& f) {
    f.Add("epochs", epochs,
          "Passes over the data, each ending with an evaluation; 0 to go by steps.")
        .Between(0, 1'000'000);
    f.Add("steps", steps,
          "The number of optimizer steps. Default: those of the epochs, or else 1000.")
        .Between(epochs > 0 ? 0 : 1, 1'000'000'000)
        .Otherwise(epochs > 0 ? 0 : steps);
    f.Add("batch_size", batch_size, "Sequences in one optimizer step, over all ranks.")
        .Between(1, 1 << 24);
    f.Add("micro_batch_size", micro_batch_size,
          "The most sequences in one forward pass on one rank. It must divide the batch. Default: "
          "batch_size.")
        .AtLeast(1)
        .Otherwise(batch_size);
    f.Require(batch_size % micro_batch_size == 0, "micro_batch_size",
              "({}) must divide train.batch_size ({})", micro_batch_size, batch_size);
    f.Add("recompute", recompute, "Run each block again in backward, to save memory.")
        .Affects(Impact::kRecords);
    f.Add("log_every", log_every, "Steps between lines of metrics; the last step has one.")
        .AtLeast(1)
        .Affects(Impact::kRecords);
    f.Add("eval_every", eval_every,
          "Steps between evaluations, beside the last step's; 0 for no other. Default: 200, or 0 "
          "with epochs.")
        .AtLeast(0)
        .Otherwise(epochs > 0 ? 0 : eval_every)
        .Affects(Impact::kRecords);
    f.Add("time_limit_minutes", time_limit_minutes,
          "Save and exit with status 142 after this many minutes; 0 for never.")
        .AtLeast(0)
        .Affects(Impact::kInvocation);
    f.Add("only", only,
          "Globs over tensor names. If there are any, the tensors that none matches are frozen.")
        .Affects(Impact::kRun);
    f.Add("freeze", freeze, "Globs over the names of tensors that training leaves as they are.")
        .Affects(Impact::kRun);
    f.Add("branch_from", branch_from,
          "A checkpoint or run that this new run goes on from, with its step and its optimizer's "
          "state.")
        .AsPath()
        .Affects(Impact::kRun);
  }

  bool Freezes(const std::string& tensor) const {
    const auto matches = [&](const std::string& pattern) { return MatchesName(pattern, tensor); };
    return std::ranges::any_of(freeze, matches) ||
           (!only.empty() && std::ranges::none_of(only, matches));
  }

  // Batches are always full, so an epoch's last one may hold the first samples of the next.
  void FitTo(int64_t samples) {
    if (epochs == 0) return;
    epoch_steps = CeilDiv(samples, batch_size);
    if (steps == 0) steps = epochs * epoch_steps;
  }
};

struct CheckpointConfig {
  enum class Select { kLast, kBest };

  int64_t every = 200;
  int64_t keep = 2;
  Select select = Select::kLast;

  void Describe(Fields& f) {
    f.Add("every", every, "Steps between checkpoints, beside the last step's; 0 for no other.")
        .AtLeast(0);
    f.Add("keep", keep, "How many of the newest checkpoints to keep; 0 for all.").AtLeast(0);
    f.Choice(
         "select", select, {"last", "best"},
         "Which checkpoint is the run's model. The best in evaluation is saved and kept as well.")
        .Affects(Impact::kResult);
  }
};

}  // namespace starmoe
