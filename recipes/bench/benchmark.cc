#include "recipes/bench/benchmark.h"

#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "engine/base/message.h"
#include "engine/io/tensor_transfer.h"
#include "recipes/bench/timing.h"
#include "recipes/run/training_setup.h"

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
  SettleWithoutData(recipe);
  return RandomData(recipe);
}

// In a few runs of steps, with the library's product between them. A step returns while the device
// is still updating, so that part is timed with the next step, or with the wait that ends the run.
void TimeSteps(Trainer& trainer, Device& device, const BenchmarkOptions& options,
               BenchmarkResult& result) {
  constexpr double kRuns = 5;
  Backend& backend = device.backend();
  std::optional<GemmMeter> meter;
  backend.Synchronize();
  double tokens = 0, spent = 0, runs_done = 0;
  for (double step = 1; runs_done < kRuns; ++step) {
    Trainer::StepReport report{};
    double seconds = SecondsOf([&] { report = trainer.Step(/*diagnose=*/false); });
    const double done = std::min(step / static_cast<double>(options.steps),
                                 options.seconds > 0 ? (spent + seconds) / options.seconds : 1);
    const bool ends_run = std::floor(kRuns * done) > runs_done;
    if (ends_run) seconds += SecondsOf([&] { backend.Synchronize(); });
    spent += result.step_seconds.emplace_back(seconds);
    tokens += report.tokens;
    result.tokens_per_step = tokens / step;
    result.losses.push_back(report.loss);
    if (MessagesReachTerminal()) WriteStatus(fmt::format("step {}: {:.0f}%", step, 100 * done));
    if (!ends_run) continue;
    runs_done = std::floor(kRuns * done);
    if (!meter) {  // Its matrices are no part of the peak.
      result.tensor_bytes = device.allocator().usage().held_bytes;
      result.resident_bytes = PeakResidentBytes();
      meter.emplace(device, backend.HasNativeBf16() ? result.footprint.compute_type : DType::kF32);
    }
    meter->Sample();
    result.gemm = meter->Median();
  }
}

void MeasureRouting(TrainingSetup& setup, BenchmarkResult& result) {
  Metrics metrics;
  setup.trainer.Step(/*diagnose=*/true);
  setup.task->Diagnose(metrics);
  result.load_entropy = MeanOverLayers(metrics, "load_entropy");
  result.experts_per_token = MeanOverLayers(metrics, "experts_per_token");
}

}  // namespace

double BenchmarkResult::StepSeconds(double quantile) const {
  return QuantileOf(step_seconds, quantile);
}

BenchmarkResult Benchmark(Recipe recipe, const BenchmarkOptions& options) {
  if (std::filesystem::exists(options.weights_file)) {
    Reject("{} exists already; remove it or name another file", options.weights_file.string());
  }
  recipe.parallel.expert_ranks = 1;
  LayOut(recipe, /*ranks=*/1);
  KernelTimer timer;
  Device device(Watched(recipe.device.NewBackend(), timer));
  Backend& backend = device.backend();
  const RunData data = OpenData(recipe, options.own_data);
  recipe.train.FitTo(data.samples());
  // The learning rate follows the recipe's schedule, which should not end first.
  recipe.train.steps =
      std::max(recipe.train.steps, options.warmup + options.steps + 1 + kWatchedSteps);

  BenchmarkResult result{backend.Description(), MeasureFootprint(recipe)};
  CheckFits(result.footprint, backend);
  TrainingSetup setup(recipe, data, device, result.footprint.compute_type);
  setup.InitializeWeights(recipe);
  if (!options.weights_file.empty()) {
    // A peer reads the file at once, so it is not synced to disk.
    SaveTensors(options.weights_file, setup.parameters.Stored(), SyncToDisk::kNo);
  }

  const auto step = [&] { return setup.trainer.Step(/*diagnose=*/false).loss; };
  for (int64_t i = 0; i < options.warmup; ++i) result.losses.push_back(step());
  TimeSteps(setup.trainer, device, options, result);
  timer.CountRows(backend, [&] { MeasureRouting(setup, result); });
  result.profile = timer.Time(backend, kWatchedSteps, step);
  if (result.experts_per_token) {  // Some routers, and a capacity, do not keep to top_k.
    const MoeConfig& moe = recipe.model.moe;
    const double more = *result.experts_per_token - static_cast<double>(moe.top_k);
    const auto weights = static_cast<double>(std::ssize(moe.layers) * moe.ExpertShape().weights());
    result.footprint.flops_per_token += std::llround(6 * more * weights);
  }
  return result;
}

}  // namespace starmoe
