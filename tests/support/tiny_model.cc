#include "tests/support/tiny_model.h"

#include "engine/config/yaml.h"

namespace starmoe {
namespace {

PretrainData UniformTokens(const Recipe& recipe) {
  const auto get = [length = recipe.data->seq_len, size = recipe.model.vocab_size](int64_t position,
                                                                                   int64_t count) {
    const Random random(0, "tokens");
    TokenBatch batch;
    for (int64_t i = position * length; i < (position + count) * length; ++i) {
      batch.inputs.push_back(static_cast<int32_t>(random.Bits(i) % size));
      batch.targets.push_back(static_cast<int32_t>(random.Bits(i + 1) % size));
    }
    return batch;
  };
  return {.seq_len = recipe.data->seq_len, .train = {1000, get}, .valid = {5, get}};
}

}  // namespace

const char* const kTinyRecipe = R"(out: run
device: cpu
precision: fp32
model:
  layers: 2
  width: 32
  heads: 4
  kv_heads: 2
  vocab_size: 400
  init_std: 0.1
  moe:
    experts: 4
    top_k: 2
    expert_width: 24
    router: {type: star, gha_rate: 0.01}
data: {seq_len: 16}
train: {steps: 20, batch_size: 4, log_every: 1, eval_every: 5}
optimizer: {lr: 0.01, warmup_steps: 3}
checkpoint: {every: 5}
)";

Recipe TinyRecipe(const Overrides& overrides) {
  ConfigNode node = ParseYaml(kTinyRecipe, "tiny.yaml");
  for (const std::string& argument : overrides) Merge(node, ParseOverride(argument));
  Recipe recipe;
  Fields::Read(node, recipe);
  return recipe;
}

TinyModel::TinyModel(const Overrides& overrides, const Rendezvous& ranks,
                     std::unique_ptr<Backend> backend)
    : recipe(TinyRecipe(overrides)),
      device(backend ? std::move(backend) : recipe.device.NewBackend(), ranks),
      parameters(device, recipe.device.PrecisionOn(device.backend())),
      model(recipe.model, Scope(parameters)),
      data(UniformTokens(recipe)),
      task(model, data, /*tokenizer=*/nullptr, recipe.seed),
      trainer(recipe.train, recipe.optimizer, parameters, task) {
  device.set_fusions(recipe.device.fuse);
  parameters.Initialize(recipe.seed);
}

Trainer::StepStats TinyModel::Train(int64_t steps, bool diagnose) {
  for (; steps > 1; --steps) trainer.Step(diagnose);
  return trainer.Step(diagnose);
}

HostTensors TinyModel::Stored() const {
  HostTensors stored;
  for (const auto& [name, part] : parameters.Stored()) stored[name] = part.values.ToFloats();
  return stored;
}

HostTensors TinyModel::Gradients() const {
  HostTensors gradients;
  for (const Parameters::Bucket& bucket : parameters.buckets()) {
    for (const Parameters::Member& member : bucket.members) {
      gradients[member.info.name] =
          bucket.gradients.Slice(member.offset, member.info.shape).ToFloats();
    }
  }
  return gradients;
}

void TinyModel::Set(const std::string& name, const std::vector<float>& values) {
  parameters.Stored().at(name).values.Upload(values);
  parameters.RoundMasters();
}

}  // namespace starmoe
