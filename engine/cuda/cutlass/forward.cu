#include "engine/cuda/cutlass/product.cuh"

namespace starmoe::cuda {

template const char* LaunchCutlass<GroupedPass::kForward>(Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
