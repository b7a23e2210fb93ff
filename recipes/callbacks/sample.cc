// Prints text that the trained model writes.

#include "engine/base/message.h"
#include "engine/base/terminal.h"
#include "recipes/callbacks/registry.h"
#include "recipes/eval/generate.h"
#include "recipes/tasks/pretrain.h"

namespace starmoe {
namespace {

struct SampleConfig final : CallbackConfig {
  std::string prompt;
  int64_t count = 3;
  SamplingConfig sampling;

  void Describe(Fields& f) override {
    f.Add("prompt", prompt, "What each sample starts with.");
    f.Add("count", count, "How many samples.").AtLeast(1);
    sampling.Describe(f);
  }

  std::optional<Family> OnlyFor() const override { return Family::kLlama; }
  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override;
};

class Sample final : public Callback {
 public:
  Sample(SampleConfig config, const CallbackContext& context)
      : config_(std::move(config)),
        task_(dynamic_cast<const PretrainTask&>(context.task)),
        results_(context.results),
        end_tokens_(context.end_tokens) {}

  void OnFinish(const Progress&) override {
    const PretrainData& data = task_.data();
    if (data.tokenizer == nullptr) return Warn("no sample, since the run has no tokenizer");
    SamplingConfig sampling = config_.sampling;
    for (int64_t i = 1; i <= config_.count; ++i, ++sampling.seed) {
      const Generation sample = Generate(task_.model(), *data.tokenizer, end_tokens_, data.seq_len,
                                         config_.prompt, sampling);
      // Samples are for reading, and a run's output often reaches a terminal through tee.
      fmt::print(results_, "\nSample {}:\n{}\n", i, EscapeControls(sample.text));
    }
  }

 private:
  SampleConfig config_;
  const PretrainTask& task_;
  std::FILE* results_;
  std::vector<int32_t> end_tokens_;
};

std::unique_ptr<Callback> SampleConfig::NewCallback(const CallbackContext& context) const {
  return std::make_unique<Sample>(*this, context);
}

}  // namespace

std::unique_ptr<CallbackConfig> NewSampleConfig() { return std::make_unique<SampleConfig>(); }

}  // namespace starmoe
