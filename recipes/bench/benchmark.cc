#include "recipes/bench/benchmark.h"

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "engine/base/message.h"
#include "engine/base/random.h"
#include "engine/io/tensor_transfer.h"
#include "recipes/runner/runner.h"

namespace starmoe {
namespace {

constexpr int64_t kWatchedSteps = 2;

double SecondsOf(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double QuantileOf(std::vector<double> values, double quantile) {
  std::ranges::sort(values);
  const double place = quantile * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   place - std::floor(place));
}

// Times the vendor's library on a large square matmul: the size and form that it does best. A
// shared machine's speed drifts, so the samples should be taken between the steps they judge.
class GemmMeter {
 public:
  // The size doubles until a matmul takes long enough, and the last two sizes compete.
  GemmMeter(Device& device, DType dtype) {
    constexpr int64_t kLargest = 8192;
    constexpr double kLongEnough = 0.03;
    const Random random(0, "matmul");  // A GPU would multiply zeros at a higher clock.
    double best_rate = 0, shortest = 0;
    for (int64_t size = 128; size <= kLargest && shortest < kLongEnough; size *= 2) {
      std::vector<float> values(size * size);
      for (size_t i = 0; i < values.size(); ++i) values[i] = random.Uniform(i) - 0.5F;
      const Tensor a = Tensor::FromFloats(device, {size, size}, values, dtype);
      const Tensor b = a.EmptyLike(), c = a.EmptyLike();
      b.Assign(a);
      if (best_rate > 0 && gemm_.a.rows() < size / 2) best_rate = 0;
      shortest = HUGE_VAL;
      for (const Transposed form : {Transposed::kNo, Transposed::kYes}) {
        const Gemm matmul{a, b, c, form};
        const double seconds = std::min({matmul.Seconds(), matmul.Seconds(), matmul.Seconds()});
        shortest = std::min(shortest, seconds);
        if (matmul.Flops() / seconds <= best_rate) continue;
        best_rate = matmul.Flops() / seconds;
        gemm_ = matmul;
      }
    }
  }

  void Sample() {
    constexpr double kLeastSeconds = 0.1;
    for (double spent = 0; spent < kLeastSeconds;) spent += seconds_.emplace_back(gemm_.Seconds());
  }

  GemmRate Median() const {
    return {gemm_.a.dtype(), gemm_.a.rows(), gemm_.Flops() / QuantileOf(seconds_, 0.5)};
  }

 private:
  struct Gemm {
    Tensor a, b, c;
    Transposed b_form;

    double Seconds() const {
      return SecondsOf([&] {
        a.backend().LibraryGemm(a.view(), b.view(), b_form, c.view());
        a.backend().Synchronize();
      });
    }
    double Flops() const { return 2.0 * static_cast<double>(a.size() * c.cols()); }
  };

  Gemm gemm_;
  std::vector<double> seconds_;
};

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

// Times a few runs of steps, with the library's GEMM between them. A step returns while the device
// is still updating, so that part is timed with the next step, or with the wait that ends the run.
void TimeSteps(Runner& runner, Device& device, const BenchmarkOptions& options,
               BenchmarkResult& result) {
  constexpr double kRuns = 5;
  Backend& backend = device.backend();
  std::optional<GemmMeter> meter;
  backend.Synchronize();
  double tokens = 0, spent = 0, runs_done = 0;
  for (double step = 1; runs_done < kRuns; ++step) {
    Trainer::StepStats report{};
    double seconds = SecondsOf([&] { report = runner.Step(); });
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
    if (!meter) {  // The meter's matrices must not count in the peak.
      result.tensor_bytes = device.allocator().usage().held_bytes;
      result.resident_bytes = PeakResidentBytes();
      const bool is_native = result.footprint.precision == backend.FastestPrecision();
      meter.emplace(device, is_native ? StorageOf(result.footprint.precision) : DType::kF32);
    }
    meter->Sample();
    result.gemm = meter->Median();
  }
}

void MeasureRouting(Runner& runner, BenchmarkResult& result) {
  Metrics metrics;
  runner.Step(&metrics);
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
  const TaskData data =
      options.own_data
          ? recipe.data->Open(recipe.Context(), recipe.data->GivenTokenizer(recipe.parent.get()))
          : recipe.RandomData();
  recipe = recipe.SettledBy(data);
  // The learning rate follows the recipe's schedule, which should not end first.
  recipe.train.steps =
      std::max(recipe.train.steps, options.warmup + options.steps + 1 + kWatchedSteps);

  BenchmarkResult result{backend.Description(), MeasureFootprint(recipe)};
  CheckFits(result.footprint, backend);
  Runner runner(recipe, data, device, result.footprint.precision);
  runner.InitializeWeights();
  if (!options.weights_file.empty()) {
    // A peer reads the file at once, so it is not synced to disk.
    SaveTensors(options.weights_file, runner.parameters().Stored(), SyncToDisk::kNo);
  }

  const auto step = [&] { return runner.Step().loss; };
  for (int64_t i = 0; i < options.warmup; ++i) result.losses.push_back(step());
  TimeSteps(runner, device, options, result);
  timer.CountRows(backend, [&] { MeasureRouting(runner, result); });
  result.profile = timer.Time(backend, kWatchedSteps, step);
  if (result.experts_per_token) {  // Some routers, and a capacity, do not keep to top_k.
    for (const auto& [layer, router] : runner.model().routers()) {
      const double more = *result.experts_per_token - static_cast<double>(router->setup().top_k);
      result.footprint.flops_per_token +=
          std::llround(6 * more * static_cast<double>(recipe.model.moe.ExpertShape().weights()));
    }
  }
  return result;
}

}  // namespace starmoe
