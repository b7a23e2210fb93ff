#include "engine/cuda/cutlass/product.cuh"

namespace starmoe::cuda {

template const char* LaunchCutlass<GroupedPass::kInputGradient>(Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
