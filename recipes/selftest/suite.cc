#include "recipes/selftest/suite.h"

#include <memory>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "engine/reference/reference_backend.h"
#include "engine/selftest/collective_cases.h"
#include "recipes/runner/footprint.h"
#include "recipes/selftest/gradient_check.h"
#include "recipes/selftest/training_check.h"

namespace starmoe {
namespace {

// Lengths of 128 and widths in multiples of 8 reach cuDNN and CUTLASS.
constexpr const char* kDecoder = R"(
model:
  {layers: 1, width: 48, heads: 4, kv_heads: 2, head_dim: 64, vocab_size: 72, init_std: 0.1,
   moe: {experts: 4, top_k: 2, expert_width: 24, shared_width: 16, z_loss_weight: 0.001,
         router: {type: star, gha_rate: 0.01}}}
data: {seq_len: 128}
train: {micro_batch_size: 1}
)";

constexpr const char* kWideHeads = R"(
model:
  {layers: 2, width: 64, heads: 2, head_dim: 128, ffn_width: 72, vocab_size: 136, init_std: 0.1,
   tie_embeddings: true, qk_norm: head,
   moe: {layers: [1], experts: 16, top_k: 4, expert_width: 40, router: {type: linear}}}
data: {seq_len: 128}
train: {micro_batch_size: 2, recompute: true}
)";

// Every block that Llama lacks, but latent attention.
constexpr const char* kHybrid = R"(
model:
  {layers: 2, width: 32, heads: 2, kv_heads: 1, head_dim: 16, vocab_size: 40, init_std: 0.1,
   mixers: [{type: gated_delta_net, key_heads: 1, value_heads: 2, key_dim: 32}, {type: attention}],
   rope_fraction: 0.5, sliding_window: 3, attention_sinks: true, attention_gate: true,
   activation: gelu_tanh, ffn_bias: true, post_norms: true, logit_cap: 2, residual_scale: 0.5,
   norm_eps: 0.01, ffn_width: 16, moe: {layers: [1], experts: 4, top_k: 2, expert_width: 16}}
data: {seq_len: 12, mask_documents: true}
train: {micro_batch_size: 1}
)";

constexpr const char* kLatent = R"(
model:
  {layers: 1, width: 32, heads: 2, head_dim: 24, vocab_size: 40, init_std: 0.1, rope_adjacent: true,
   mixers: [{type: latent_attention, query_rank: 16}], moe: {experts: 4, top_k: 2, expert_width: 16}}
data: {seq_len: 12}
train: {micro_batch_size: 1}
)";

constexpr const char* kBert = R"(
task: text_classification
model:
  {layers: 2, width: 64, heads: 1, ffn_width: 40, vocab_size: 50, context: 16, init_std: 0.1,
   dropout: 0.1, attention_dropout: 0.1, moe: {layers: [0], experts: 4, top_k: 2}}
data: {seq_len: 12}
train: {batch_size: 3, micro_batch_size: 3}
)";

constexpr const char* kVit = R"(
task: image_classification
model:
  {layers: 2, width: 64, heads: 1, ffn_width: 40, image: {size: 12, patch: 4}, init_std: 0.1,
   drop_path: 0.1, moe: {layers: [0], experts: 4, top_k: 2}}
train: {batch_size: 3, micro_batch_size: 3}
)";

Recipe RecipeFrom(const char* yaml) {
  Recipe recipe{.out = "unused"};
  Fields::Read(ParseYaml(yaml, "selftest"), recipe);
  return recipe;
}

using NewGradientCheck = std::function<std::unique_ptr<GradientCheck>(Device&)>;

// The cases of all precisions share one baseline, which is made only if one of them runs.
void AddGradientCases(const std::string& model, bool large, const NewGradientCheck& make,
                      std::vector<SelftestCase>& cases) {
  const auto shared = std::make_shared<std::unique_ptr<GradientCheck>>();
  for (const Precision precision : kPrecisions) {
    const auto run = [=](Device& device) {
      if (!*shared) *shared = make(device);
      return FailingIfItThrows(device, [&] { return (*shared)->Run(device, precision); });
    };
    cases.push_back({kGradientFamily, fmt::format("Gradients_{}_{}", model, Name(precision)),
                     precision, large, run});
  }
}

void CheckBaselineIsAffordable(Recipe recipe, int64_t ranks, const Backend& trusted) {
  constexpr double kMostReferenceFlops = 1e11;  // The reference takes some minutes for this.
  recipe.device.Choose(Precision::kFp32);
  recipe.train.micro_batch_size *= ranks;
  recipe.train.batch_size = 2 * recipe.train.micro_batch_size;
  Footprint footprint = MeasureFootprint(recipe);
  const double flops = static_cast<double>(footprint.flops_per_token) *
                       static_cast<double>(recipe.train.batch_size * recipe.data->seq_len);
  const std::unique_ptr<Backend> reference = NewReferenceBackend();
  if (flops > kMostReferenceFlops && trusted.Description() == reference->Description()) {
    Reject(
        "a CPU is checked against the slow reference back end, which takes a step of at most {} "
        "FLOPs, but this one has {}. Lower model.layers, data.seq_len or train.micro_batch_size",
        HumanCount(kMostReferenceFlops), HumanCount(flops));
  }
  // Each rank also holds the gradients of three steps, and all ranks may share this host.
  footprint.state_bytes += 3 * SizeOf(DType::kF32) * footprint.total_parameters;
  footprint.state_bytes *= ranks;
  footprint.activation_bytes *= ranks;
  CheckFits(footprint, *NewBaselineFor(*reference));  // The CPU knows how much memory there is.
}

}  // namespace

// A lone rank can go on after a fault. Among several, the others are waiting in a collective.
CaseResult FailingIfItThrows(Device& device, const std::function<CaseResult()>& check) {
  try {
    return check();
  } catch (const Error& error) {
    if (device.mesh().ranks > 1 || error.input_at_fault()) throw;
    return {false, HUGE_VAL, error.what()};
  }
}

std::vector<SelftestModel> SelftestModels() {
  return {{"decoder", false, RecipeFrom(kDecoder)}, {"wide_heads", true, RecipeFrom(kWideHeads)},
          {"hybrid", false, RecipeFrom(kHybrid)},   {"latent", false, RecipeFrom(kLatent)},
          {"bert", false, RecipeFrom(kBert)},       {"vit", false, RecipeFrom(kVit)}};
}

std::vector<SelftestCase> StandardCases(const Mesh& mesh) {
  std::vector<SelftestCase> cases;
  for (const CollectiveCase& collective : CollectiveCases(mesh)) {
    cases.push_back({"collectives", collective.name, std::nullopt, false, collective.check});
  }
  for (const KernelCase& kernel : KernelCases()) {
    cases.push_back(
        {kernel.family, kernel.name, kernel.precision, kernel.large,
         [&kernel](Device& device) { return RunKernelCase(kernel, device.backend()); }});
  }
  for (const SelftestModel& model : SelftestModels()) {
    const auto make = [recipe = model.recipe, mesh](Device&) {
      return std::make_unique<GradientCheck>(recipe, NewReferenceBackend(), mesh.ranks);
    };
    AddGradientCases(model.name, model.large, make, cases);
  }
  for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
    const auto run = [precision](Device& device) {
      return FailingIfItThrows(device, [&] { return CheckTraining(device, precision); });
    };
    cases.push_back(
        {"training", fmt::format("Training_{}", Name(precision)), precision, false, run});
  }
  return cases;
}

std::vector<SelftestCase> RecipeCases(const Recipe& recipe, const Mesh& mesh) {
  if (mesh.ranks > 1 &&
      recipe.model.moe.balance_loss.Is(BalanceLossConfig::Type::kLoadImportance)) {
    Reject("each rank has its own load_importance loss, so check this recipe with --ranks 1");
  }
  const auto make = [recipe, mesh](Device& device) {
    std::unique_ptr<Backend> trusted = NewBaselineFor(device.backend());
    CheckBaselineIsAffordable(recipe, mesh.ranks, *trusted);
    return std::make_unique<GradientCheck>(recipe, std::move(trusted), mesh.ranks);
  };
  std::vector<SelftestCase> cases;
  AddGradientCases("recipe", /*large=*/false, make, cases);
  return cases;
}

}  // namespace starmoe
