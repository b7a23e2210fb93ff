#include "engine/cuda/cutlass/grouped_gemm.h"

#include "engine/base/error.h"

namespace starmoe::cuda {

void CutlassGroupedGemm([[maybe_unused]] Device& device,
                        [[maybe_unused]] const GroupedLaunch& launch) {
#ifdef STARMOE_HAS_CUTLASS
  using enum GroupedPass;
  const auto run = launch.pass == kForward         ? LaunchCutlass<kForward>
                   : launch.pass == kInputGradient ? LaunchCutlass<kInputGradient>
                                                   : LaunchCutlass<kWeightGradient>;
  const char* failure = run(device, launch);
  if (failure != nullptr) Fail(ErrorCode::kInternal, "CUTLASS says: {}", failure);
#else
  Fail(ErrorCode::kUnimplemented, "this build has no CUTLASS");
#endif
}

}  // namespace starmoe::cuda
