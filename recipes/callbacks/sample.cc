// Prints text that the trained model writes.

#include "engine/base/message.h"
#include "engine/base/terminal.h"
#include "recipes/callbacks/registry.h"
#include "recipes/model/generate.h"

namespace starmoe {
namespace {

struct SampleConfig final : CallbackConfig {
  std::string prompt;
  int64_t count = 3;
  SamplingConfig sampling;

  void Describe(Fields& f) override {
    f.Add("prompt", prompt, "What each sample starts with.");
    f.Add("count", count, "The number of samples.").AtLeast(1);
    sampling.Describe(f);
  }

  std::string OnlyForTask() const override { return "pretrain"; }
  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override;
};

class Sample final : public Callback {
 public:
  Sample(SampleConfig config, CallbackContext context)
      : config_(std::move(config)), run_(std::move(context)) {}

  void OnFinish(const Progress&) override {
    const Tokenizer* tokenizer = run_.task.tokenizer();
    if (tokenizer == nullptr) return Warn("no sample, since the run has no tokenizer");
    SamplingConfig sampling = config_.sampling;
    for (int64_t i = 1; i <= config_.count; ++i, ++sampling.seed) {
      const Generation sample = Generate(run_.task.model(), *tokenizer, run_.end_tokens,
                                         run_.seq_len, config_.prompt, sampling);
      // Samples are for reading, and a run's output often reaches a terminal through tee.
      fmt::print(run_.results, "\nSample {}:\n{}\n", i, EscapeControls(sample.text));
    }
  }

 private:
  SampleConfig config_;
  CallbackContext run_;
};

std::unique_ptr<Callback> SampleConfig::NewCallback(const CallbackContext& context) const {
  return std::make_unique<Sample>(*this, context);
}

}  // namespace

std::unique_ptr<CallbackConfig> NewSampleConfig() { return std::make_unique<SampleConfig>(); }

}  // namespace starmoe
