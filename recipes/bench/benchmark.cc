#include "recipes/bench/benchmark.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "engine/base/message.h"
#include "engine/train/trainer.h"
#include "recipes/bench/timing.h"
#include "recipes/run/run_data.h"
#include "recipes/run/starting_point.h"

namespace starmoe {
namespace {

constexpr int64_t kWatchedSteps = 2;

std::optional<double> MeanOverLayers(const Metrics& metrics, std::string_view name) {
  double sum = 0, layers = 0;
  for (const auto& [key, value] : metrics.entries()) {
    if (!key.ends_with(fmt::format("/{}", name))) continue;
    sum += std::get<double>(value);
    layers += 1;
  }
  return layers > 0 ? std::optional(sum / layers) : std::nullopt;
}

int64_t PeakResidentBytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

// Also settles what the data decides about the model.
RunData OpenData(Recipe& recipe, bool own_data) {
  ModelConfig& model = recipe.model;
  if (own_data) {
    RunData data = OpenRunData(recipe, GivenTokenizer(recipe), /*ranks=*/1);
    model.vocab_size = data.vocab_size;
    model.labels = data.labels;
    return data;
  }
  model.vocab_size = KnownVocabSize(recipe);
  if (model.vocab_size == 0) model.vocab_size = kDefaultVocabSize;
  if (model.IsEncoder() && model.labels.empty()) model.labels = {"0", "1"};
  return RandomData(recipe);
}

// In a few runs of steps, with the library's product between them. A step returns while the device
// is still updating, so that part is timed with the next step, or with the wait that ends the run.
void TimeSteps(Trainer& trainer, Device& device, int64_t steps, BenchmarkResult& result) {
  constexpr int64_t kRuns = 5;
  Backend& backend = device.backend();
  std::optional<GemmMeter> meter;
  backend.Synchronize();
  for (int64_t step = 1; step <= steps; ++step) {
    const bool ends_run = step % CeilDiv(steps, kRuns) == 0 || step == steps;
    Trainer::StepReport report{};
    result.step_seconds.push_back(SecondsOf([&] {
      report = trainer.Step(/*diagnose=*/false);
      if (ends_run) backend.Synchronize();
    }));
    result.tokens_per_step += report.tokens / static_cast<double>(steps);
    result.loss = report.loss;
    if (MessagesReachTerminal()) WriteStatus(fmt::format("step {} of {}", step, steps));
    if (!ends_run) continue;
    if (!meter) {  // Its matrices are no part of the peak.
      result.tensor_bytes = device.allocator().usage().held_bytes;
      result.resident_bytes = PeakResidentBytes();
      meter.emplace(device, backend.HasNativeBf16() ? result.footprint.compute_type : DType::kF32);
    }
    meter->Sample();
    result.gemm = meter->Median();
  }
}

void MeasureRouting(Trainer& trainer, Task& task, BenchmarkResult& result) {
  Metrics metrics;
  trainer.Step(/*diagnose=*/true);
  task.Diagnose(metrics);
  result.load_entropy = MeanOverLayers(metrics, "load_entropy");
  result.experts_per_token = MeanOverLayers(metrics, "experts_per_token");
}

void TimeKernels(Trainer& trainer, Backend& backend, KernelTimer& timer, BenchmarkResult& result) {
  backend.Synchronize();
  timer.Start(backend);
  const double seconds = SecondsOf([&] {
    for (int64_t i = 0; i < kWatchedSteps; ++i) trainer.Step(/*diagnose=*/false);
  });
  result.watched_step_seconds = seconds / kWatchedSteps;
  result.kernels = timer.Stop(kWatchedSteps);
}

}  // namespace

double BenchmarkResult::StepSeconds(double quantile) const {
  return QuantileOf(step_seconds, quantile);
}

BenchmarkResult Benchmark(Recipe recipe, const BenchmarkOptions& options) {
  recipe.parallel.expert_ranks = 1;
  LayOut(recipe, /*ranks=*/1);
  KernelTimer timer;
  Device device(Watched(recipe.device.NewBackend(), timer));
  Backend& backend = device.backend();
  const RunData data = OpenData(recipe, options.own_data);
  recipe.train.FitTo(data.samples());
  // The learning rate follows the recipe's schedule, which must not end first.
  recipe.train.steps =
      std::max(recipe.train.steps, options.warmup + options.steps + 1 + kWatchedSteps);

  BenchmarkResult result{backend.Description(), MeasureFootprint(recipe)};
  CheckFits(result.footprint, backend);
  Parameters parameters(device, result.footprint.compute_type);
  const std::unique_ptr<Model> model = NewModel(recipe.model, Scope(parameters));
  parameters.Allocate(Parameters::Use::kTraining);
  const std::unique_ptr<ModelTask> task = data.NewTask(*model, recipe.seed);
  Trainer trainer(recipe.train, recipe.optimizer, parameters, *task);
  recipe.source ? StartFrom(*recipe.source, *model, parameters, recipe.seed)
                : parameters.Initialize(recipe.seed);

  for (int64_t step = 0; step < options.warmup; ++step) trainer.Step(/*diagnose=*/false);
  TimeSteps(trainer, device, options.steps, result);
  MeasureRouting(trainer, *task, result);
  TimeKernels(trainer, backend, timer, result);
  if (result.experts_per_token) {  // Some routers, and a capacity, do not keep to top_k.
    const MoeConfig& moe = recipe.model.moe;
    const double more = *result.experts_per_token - static_cast<double>(moe.top_k);
    const auto weights = static_cast<double>(std::ssize(moe.layers) * moe.ExpertShape().weights());
    result.footprint.flops_per_token += std::llround(6 * more * weights);
  }
  return result;
}

}  // namespace starmoe
