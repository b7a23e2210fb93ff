#include "engine/cuda/cutlass/product.cuh"

namespace starmoe::cuda {

template const char* LaunchCutlass<GroupedPass::kWeightGradient>(Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
