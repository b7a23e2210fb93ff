#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/config/yaml.h"
#include "recipes/run/preflight.h"
#include "recipes/run/resume.h"
#include "recipes/runner/footprint.h"
#include "tools/cli/commands.h"
#include "tools/cli/json_output.h"

namespace starmoe::cli {
namespace {

// The memory that a process holds beside its tensors: libraries, generated kernels and their
// workspaces. The figure is for two threads, and hardly depends on the model.
constexpr int64_t kProgramBytes = 48 << 20;

}  // namespace

int RunCheck(const CheckArguments& arguments) {
  Recipe recipe = LoadRecipeToTrain(arguments.recipe, arguments.overrides, DownloadWeights::kNo);
  const int64_t ranks = arguments.ranks.value_or(recipe.parallel.expert_ranks);
  const Mesh mesh = LayOut(recipe, ranks);
  if (!recipe.data->HasTrain()) {
    Warn("data.train is not set; training will need it");
  }
  PreflightRun(recipe);
  recipe.model.vocab_size = recipe.KnownVocabSize();
  const ConfigNode resolved = Fields::Write(recipe);
  if (recipe.model.vocab_size == 0) {
    Inform("model.vocab_size is not set, so the figures assume {}", kDefaultVocabSize);
    recipe.model.vocab_size = kDefaultVocabSize;
  }
  const Footprint footprint = MeasureFootprint(recipe, mesh);
  const StepWork work = MeasureStepWork(recipe, mesh);

  Json figures = {{"total_parameters", footprint.total_parameters},
                  {"trained_parameters", footprint.trained_parameters},
                  {"active_parameters", footprint.active_parameters},
                  {"flops_per_token", footprint.flops_per_token},
                  {"ranks", ranks},
                  {"memory_bytes_per_rank", footprint.bytes()},
                  {"state_bytes", footprint.state_bytes},
                  {"activation_bytes", footprint.activation_bytes},
                  {"kernel_calls_per_step", work.kernel_calls},
                  {"traffic_bytes_per_step", work.traffic_bytes}};
  if (!recipe.device.MayUseGpus()) {
    figures["resident_bytes_per_rank"] = footprint.bytes() + kProgramBytes;
  }
  if (arguments.json) {
    figures["compute_type"] = Name(footprint.precision);
    figures["recipe"] = ToJson(resolved);
    PrintJson(figures);
    return 0;
  }
  // The figures are printed as comments, so that the output is itself a recipe.
  fmt::print("{}\n# compute_type: {}\n", EmitYaml(resolved, WithHelp{arguments.explain}),
             Name(footprint.precision));
  for (const auto& [name, value] : figures.items()) {
    const auto human = name.find("bytes") != std::string::npos ? HumanBytes : HumanCount;
    fmt::print("# {}: {} ({})\n", name, value.dump(), human(value.get<double>()));
  }
  return 0;
}

}  // namespace starmoe::cli
