#include "engine/base/message.h"
#include "recipes/bench/benchmark.h"
#include "tools/cli/commands.h"
#include "tools/cli/json_output.h"

namespace starmoe::cli {
namespace {

double GemmShare(const BenchmarkResult& result) {
  return result.FlopsPerSecond() / result.gemm.flops_per_second;
}

Json ToJson(const BenchmarkResult& result) {
  const Footprint& footprint = result.footprint;
  Json json = {{"device", result.device},
               {"compute_type", Name(footprint.compute_type)},
               {"total_parameters", footprint.total_parameters},
               {"active_parameters", footprint.active_parameters},
               {"tokens_per_step", result.tokens_per_step},
               {"step_seconds", result.step_seconds},
               {"tokens_per_second", result.TokensPerSecond()},
               {"flops_per_token", footprint.flops_per_token},
               {"flops_per_second", result.FlopsPerSecond()},
               {"gemm_flops_per_second", result.gemm.flops_per_second},
               {"gemm_share", GemmShare(result)},
               {"state_bytes", footprint.state_bytes},
               {"peak_tensor_bytes", result.tensor_bytes},
               {"peak_resident_bytes", result.resident_bytes},
               {"loss", result.loss}};
  if (result.load_entropy) json["load_entropy"] = *result.load_entropy;
  if (result.experts_per_token) json["experts_per_token"] = *result.experts_per_token;
  for (const auto& [name, calls, seconds, flops] : result.kernels) {
    json["ops"].push_back(
        {{"name", name}, {"calls", calls}, {"seconds", seconds}, {"flops", flops}});
  }
  return json;
}

void PrintSummary(const BenchmarkResult& result) {
  const Footprint& footprint = result.footprint;
  fmt::print("device    {}; {}\n", result.device, Name(footprint.compute_type));
  fmt::print("model     {} parameters, {} active; {:.0f} tokens a step\n",
             HumanCount(footprint.total_parameters), HumanCount(footprint.active_parameters),
             result.tokens_per_step);
  fmt::print(
      "speed     {:.0f} tokens/s (quartiles {:.0f} to {:.0f} of {} steps); {:.1f} ms a step\n",
      result.TokensPerSecond(), result.TokensPerSecond(0.25), result.TokensPerSecond(0.75),
      result.step_seconds.size(), 1e3 * result.StepSeconds());
  fmt::print(
      "rate      {:.1f} GFLOP/s: {:.0f}% of the library's {:.1f} on {} products of size {}\n",
      result.FlopsPerSecond() / 1e9, 100 * GemmShare(result), result.gemm.flops_per_second / 1e9,
      Name(result.gemm.dtype), result.gemm.size);
  fmt::print("memory    {} of tensors, {} of it weights, gradients and moments; {} resident\n",
             HumanBytes(result.tensor_bytes), HumanBytes(footprint.state_bytes),
             HumanBytes(result.resident_bytes));
  if (!result.load_entropy || !result.experts_per_token) return;
  fmt::print("routing   {:.2f} experts a token; load entropy {:.2f}, where 1 is even\n",
             *result.experts_per_token, *result.load_entropy);
}

void PrintKernels(const BenchmarkResult& result) {
  constexpr double kLeastShare = 0.002;
  const double step = result.watched_step_seconds;
  fmt::print("\n{:<24}{:>7}{:>11}{:>8}{:>10}\n", "op", "calls", "ms a step", "share", "GFLOP/s");
  const auto print = [&](const KernelTime& time) {
    fmt::print("{:<24}{:>7}{:>11.2f}{:>7.1f}%{}\n", time.name,
               time.calls > 0 ? fmt::format("{:.0f}", time.calls) : "", 1e3 * time.seconds,
               100 * time.seconds / step,
               time.flops > 0 ? fmt::format("{:>10.0f}", time.flops / time.seconds / 1e9) : "");
  };
  KernelTime rest{"other ops"}, outside{"between ops", 0, step};
  for (const KernelTime& time : result.kernels) {
    outside.seconds -= time.seconds;
    if (time.seconds >= kLeastShare * step) {
      print(time);
    } else {
      rest.calls += time.calls;
      rest.seconds += time.seconds;
    }
  }
  print(rest);
  print(outside);
}

}  // namespace

int RunBench(const BenchArguments& arguments) {
  const BenchmarkResult result = Benchmark(LoadRecipe(arguments.recipe, arguments.overrides),
                                           {arguments.steps, arguments.warmup, arguments.own_data});
  if (MessagesReachTerminal()) WriteMessage("");
  if (arguments.json) {
    PrintJson(ToJson(result));
  } else {
    PrintSummary(result);
    PrintKernels(result);
  }
  return 0;
}

}  // namespace starmoe::cli
