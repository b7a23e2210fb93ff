#include "engine/selftest/selftest.h"

#include <exception>
#include <limits>
#include <memory>
#include <utility>

#include "engine/reference/reference_backend.h"
#include "engine/selftest/cases.h"
#include "engine/selftest/trial.h"

namespace starmoe {

void selftest::Cases::Add(const std::string& name, unsigned variants,
                          const std::function<void(Trial&)>& call) {
  const bool large = (variants & kLarge) != 0;
  for (const Precision precision : kPrecisions) {
    if ((variants & FlagOf(precision)) == 0) continue;
    const std::string typed = fmt::format("{}_{}", name, Name(precision));
    list.push_back({typed, large, precision, false, call, family});
    if ((variants & kUnaligned) != 0)
      list.push_back({typed + "_unaligned", large, precision, true, call, family});
  }
}

const std::vector<KernelCase>& KernelCases() {
  static const selftest::Cases cases = [] {
    using namespace selftest;
    Cases all;
    for (const auto& [family, add] : {std::pair("gemm", &AddGemmCases),
                                      {"grouped_gemm", AddGroupedGemmCases},
                                      {"attention", AddAttentionCases},
                                      {"recurrence", AddRecurrenceCases},
                                      {"elementwise", AddElementwiseCases},
                                      {"encoder", AddEncoderCases},
                                      {"routing", AddRoutingCases},
                                      {"gate", AddGateCases},
                                      {"norm", AddNormCases},
                                      {"loss", AddLossCases},
                                      {"optimizer", AddOptimizerCases}}) {
      all.family = family;
      add(all);
    }
    return all;
  }();
  return cases.list;
}

CaseResult RunKernelCase(const KernelCase& kernel_case, Backend& device) {
  using selftest::Trial;
  const std::unique_ptr<Backend> reference = NewReferenceBackend();
  Trial expected(*reference, kernel_case, {.widen = true});
  kernel_case.call(expected);

  CaseResult worst{true, 0, "exact"};
  for (int run = 0; run < (kernel_case.unaligned ? expected.buffers() : 1) && worst.passed; ++run) {
    CaseResult result;
    try {
      Trial actual(device, kernel_case, {.unaligned_buffer = kernel_case.unaligned ? run : -1});
      kernel_case.call(actual);
      result = actual.Compare(expected);
    } catch (const std::exception& error) {
      result = {false, std::numeric_limits<double>::infinity(), error.what()};
    }
    if (kernel_case.unaligned) result.detail += fmt::format(", with buffer {} unaligned", run);
    if (result.error > worst.error) worst = std::move(result);
  }
  return worst;
}

}  // namespace starmoe
