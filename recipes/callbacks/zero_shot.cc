// Logs the scores on zero-shot tasks.

#include "recipes/tasks/pretrain/zero_shot.h"

#include <algorithm>

#include "engine/base/error.h"
#include "recipes/callbacks/registry.h"

namespace starmoe {
namespace {

struct ZeroShotConfig final : CallbackConfig {
  std::string data;
  std::vector<std::string> tasks = {std::string(kEveryZeroShotTask)};
  int64_t every = 0;
  int64_t limit = 0;
  int64_t batch_tokens = kUsualBatchTokens;

  void Describe(Fields& f) override {
    f.Add("data", data, "A folder with a folder for each task, or a single task's data.").AsPath();
    f.Require(!data.empty(), "data", "must name the tasks' data");
    f.Add("tasks", tasks, "The tasks' names. zero_shot stands for all seven.");
    f.Require(!ZeroShotTasksNamed(tasks).empty(), "tasks", "must name a task");
    f.Add("every", every, "Steps between evaluations; 0 for the last step only.").AtLeast(0);
    f.Add("limit", limit, "The most questions to take from the start of each task; 0 for all.")
        .AtLeast(0);
    f.Add("batch_tokens", batch_tokens, "Tokens in one forward pass.").Between(1, kMostBatchTokens);
  }

  std::string OnlyForTask() const override { return "pretrain"; }
  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override;
};

class ZeroShot final : public Callback {
 public:
  ZeroShot(const ZeroShotConfig& config, const CallbackContext& context)
      : every_(config.every), batch_tokens_(config.batch_tokens), model_(context.task.model()) {
    const Tokenizer* tokenizer = context.task.tokenizer();
    if (tokenizer == nullptr) Reject("the zero_shot callback needs data.tokenizer");
    sets_ = OpenZeroShotSets(config.tasks, config.data, *tokenizer,
                             {config.limit, std::max(context.seq_len, model_.config().context),
                              model_.config().vocab_size});
  }

  std::map<std::string, uint64_t> Inputs() const override {
    std::map<std::string, uint64_t> inputs;
    for (const ZeroShotSet& set : sets_) inputs["zero_shot/" + set.name()] = set.Fingerprint();
    return inputs;
  }

  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (!progress.IsDue(every_)) return;
    std::vector<ZeroShotResult> results;
    for (const ZeroShotSet& set : sets_) {
      const ZeroShotResult& result = results.emplace_back(set.Evaluate(model_, batch_tokens_));
      for (const Statistic& statistic : result.statistics) {
        metrics.Set(fmt::format("zero_shot/{}/{}", result.task, statistic.name), statistic.value);
      }
    }
    metrics.Set("zero_shot/mean", MeanOverTasks(results).value);
  }

 private:
  int64_t every_, batch_tokens_;
  const Model& model_;
  std::vector<ZeroShotSet> sets_;
};

std::unique_ptr<Callback> ZeroShotConfig::NewCallback(const CallbackContext& context) const {
  return std::make_unique<ZeroShot>(*this, context);
}

}  // namespace

std::unique_ptr<CallbackConfig> NewZeroShotConfig() { return std::make_unique<ZeroShotConfig>(); }

}  // namespace starmoe
