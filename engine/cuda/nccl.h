#pragma once

#include <memory>

#include "engine/backend/communicator.h"
#include "engine/backend/cuda_module.h"
#include "engine/cuda/device.h"

namespace starmoe::cuda {

// Keeps a reference to the device. Rejects if the build has no NCCL.
std::unique_ptr<Communicator> NewNcclCommunicator(Device& device, const Rendezvous& ranks,
                                                  const CudaOptions& options);

}  // namespace starmoe::cuda
