#pragma once

#include <memory>

#include "engine/backend/backend.h"

namespace starmoe {

struct KernelFamilies {
  std::unique_ptr<GemmKernels> gemm;
  std::unique_ptr<AttentionKernels> attention;
  std::unique_ptr<NormKernels> norm;
  std::unique_ptr<ElementwiseKernels> elementwise;
  std::unique_ptr<EncoderKernels> encoder;
  std::unique_ptr<RoutingKernels> routing;
  std::unique_ptr<LossKernels> loss;
  std::unique_ptr<OptimizerKernels> optimizer;
};

// A back end with one object for each family of kernels, which its constructor sets.
class ComposedBackend : public Backend {
 public:
  GemmKernels& gemm() final { return *families_.gemm; }
  AttentionKernels& attention() final { return *families_.attention; }
  NormKernels& norm() final { return *families_.norm; }
  ElementwiseKernels& elementwise() final { return *families_.elementwise; }
  EncoderKernels& encoder() final { return *families_.encoder; }
  RoutingKernels& routing() final { return *families_.routing; }
  LossKernels& loss() final { return *families_.loss; }
  OptimizerKernels& optimizer() final { return *families_.optimizer; }

 protected:
  KernelFamilies families_;
};

}  // namespace starmoe
