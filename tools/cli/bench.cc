#include "engine/base/message.h"
#include "recipes/bench/benchmark.h"
#include "tools/cli/commands.h"
#include "tools/cli/json_output.h"

namespace starmoe::cli {
namespace {

double GemmShare(const BenchmarkResult& result) {
  return result.FlopsPerSecond() / result.gemm.flops_per_second;
}

Json WithCost(Json json, const KernelCost& cost) {
  json.update({{"calls", cost.calls},
               {"seconds", cost.seconds},
               {"flops", cost.flops},
               {"bytes", cost.bytes}});
  return json;
}

Json ToJson(const BenchmarkResult& result) {
  const Footprint& footprint = result.footprint;
  Json json = {{"device", result.device},
               {"compute_type", Name(footprint.precision)},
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
               {"loss", result.losses.back()},
               {"losses", result.losses}};
  if (result.load_entropy) json["load_entropy"] = *result.load_entropy;
  if (result.experts_per_token) json["experts_per_token"] = *result.experts_per_token;
  for (const KernelTime& kernel : result.profile.kernels) {
    Json& op = json["ops"].emplace_back(WithCost({{"name", kernel.name}}, kernel));
    for (const ShapeTime& time : kernel.shapes) {
      op["shapes"].push_back(WithCost({{"shape", time.shape},
                                       {"dtype", Name(time.dtype)},
                                       {"implementation", time.implementation}},
                                      time));
    }
  }
  return json;
}

void PrintSummary(const BenchmarkResult& result) {
  const Footprint& footprint = result.footprint;
  fmt::print("device    {}; {}\n", result.device, Name(footprint.precision));
  fmt::print("model     {} parameters, {} active; {:.0f} tokens a step\n",
             HumanCount(footprint.total_parameters), HumanCount(footprint.active_parameters),
             result.tokens_per_step);
  fmt::print(
      "speed     {:.0f} tokens/s (quartiles {:.0f} to {:.0f} of {} steps); {:.1f} ms a step\n",
      result.TokensPerSecond(), result.TokensPerSecond(0.25), result.TokensPerSecond(0.75),
      result.step_seconds.size(), 1e3 * result.StepSeconds());
  fmt::print("rate      {:.1f} GFLOP/s: {:.0f}% of the library's {:.1f} on {} matmuls of size {}\n",
             result.FlopsPerSecond() / 1e9, 100 * GemmShare(result),
             result.gemm.flops_per_second / 1e9, Name(result.gemm.dtype), result.gemm.size);
  fmt::print("memory    {} of tensors, {} of it weights, gradients and moments; {} resident\n",
             HumanBytes(result.tensor_bytes), HumanBytes(footprint.state_bytes),
             HumanBytes(result.resident_bytes));
  if (!result.load_entropy || !result.experts_per_token) return;
  fmt::print("routing   {:.2f} experts a token; load entropy {:.2f}, where 1 is even\n",
             *result.experts_per_token, *result.load_entropy);
}

// Prints each op, followed by those of its shapes that are worth tuning.
void PrintProfile(const Profile& profile) {
  constexpr double kLeastOpShare = 0.002, kLeastShapeShare = 0.005;
  const double step = profile.step_seconds;
  fmt::print("\n{:<44}{:>7}{:>11}{:>8}{:>10}{:>8}\n", "op, and its shapes", "calls", "ms a step",
             "share", "GFLOP/s", "GB/s");
  const auto print = [&](const std::string& label, const KernelCost& cost) {
    const auto unless_zero = [](double value) {
      return value > 0 ? fmt::format("{:.0f}", value) : "";
    };
    fmt::print("{:<44}{:>7}{:>11.2f}{:>7.1f}%{:>10}{:>8}\n", label, unless_zero(cost.calls),
               1e3 * cost.seconds, 100 * cost.seconds / step,
               unless_zero(cost.flops / cost.seconds / 1e9),
               unless_zero(cost.bytes / cost.seconds / 1e9));
  };
  KernelCost rest, between{.seconds = step};
  for (const KernelTime& kernel : profile.kernels) {
    between.seconds -= kernel.seconds;
    if (kernel.seconds < kLeastOpShare * step) {
      rest.Add({kernel.calls, kernel.seconds});
      continue;
    }
    print(kernel.name, kernel);
    for (const ShapeTime& time : kernel.shapes) {
      if (time.seconds < kLeastShapeShare * step) break;
      print(fmt::format("  {} {} {}", time.shape, Name(time.dtype), time.implementation), time);
    }
  }
  print("other ops", rest);
  print("between ops", between);
}

}  // namespace

int RunBench(const BenchArguments& arguments) {
  const BenchmarkResult result = Benchmark(LoadRecipe(arguments.recipe, arguments.overrides),
                                           {arguments.steps, arguments.seconds, arguments.warmup,
                                            arguments.own_data, arguments.weights_file});
  if (MessagesReachTerminal()) WriteMessage("");
  if (arguments.json) {
    PrintJson(ToJson(result));
  } else {
    PrintSummary(result);
    PrintProfile(result.profile);
  }
  return 0;
}

}  // namespace starmoe::cli
