#include "engine/cuda/cutlass/grouped_gemm.h"

#include "engine/base/error.h"
#include "engine/base/message.h"

namespace starmoe::cuda {
namespace {

template <GroupedVariant kVariant>
void RunCutlass(Device& device, const GroupedLaunch& launch) {
  using enum GroupedPass;
  const auto run = launch.pass == kForward         ? LaunchCutlass<kVariant, kForward>
                   : launch.pass == kInputGradient ? LaunchCutlass<kVariant, kInputGradient>
                                                   : LaunchCutlass<kVariant, kWeightGradient>;
  const char* failure = run(device, launch);
  if (failure != nullptr) Fail(ErrorCode::kInternal, "CUTLASS says: {}", failure);
}

}  // namespace

std::vector<NamedGroupedKernel> CutlassKernels([[maybe_unused]] const Device& device,
                                               GroupedVariant wanted) {
  using enum GroupedVariant;
  std::vector<NamedGroupedKernel> kernels;
  [[maybe_unused]] const auto offer = [&]<GroupedVariant kVariant>(const char* name) {
    if (wanted == kTimed || wanted == kVariant) kernels.push_back({name, RunCutlass<kVariant>});
  };
#ifdef STARMOE_HAS_CUTLASS_SM90
  if (device.compute_capability() == 90) {
    offer.operator()<kTall>("CUTLASS tall");
    offer.operator()<kWide>("CUTLASS wide");
    offer.operator()<kPingPong>("CUTLASS pingpong");
  }
#endif
#ifdef STARMOE_HAS_CUTLASS
  offer.operator()<kSm80>("CUTLASS sm80");
#endif
  if (!kernels.empty()) return kernels;
  if (wanted != kTimed)
    Reject("cuda.grouped_kernel names a kernel that this build lacks for this GPU");
  const auto refuse = [](Device&, const GroupedLaunch&) {
    Fail(ErrorCode::kUnimplemented, "this build lacks it");
  };
  return {{"CUTLASS", refuse}};
}

}  // namespace starmoe::cuda
