#include "engine/cuda/cutlass/grouped_gemm.cuh"

namespace starmoe::cuda {

template const char* LaunchCutlass<GroupedPass::kWeightGradient>(Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
