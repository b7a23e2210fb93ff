#include "engine/cuda/cutlass/grouped_gemm.cuh"

namespace starmoe::cuda {

template const char* LaunchCutlass<GroupedPass::kInputGradient>(Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
