#include "engine/cuda/cutlass/grouped_gemm.cuh"

namespace starmoe::cuda {

template const char* LaunchCutlass<GroupedPass::kForward>(Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
