#pragma once

// Small exchanges among all ranks, each of which must make the call and gets the same answer. With
// one rank they cost nothing; with more, those that return host values wait for the device.

#include <cstdint>
#include <string>
#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

// Sums fp32 tensors over the ranks in one message, without a gradient.
std::vector<Tensor> SumOverRanks(std::vector<Tensor> tensors);
Tensor JoinedSumOverRanks(const std::vector<Tensor>& tensors);  // Returns the sums as one vector.

std::vector<double> SumOverRanks(Device& device, std::vector<double> values);

// These return each rank's value, in the order of the ranks.
std::vector<double> GatherFromRanks(Device& device, double value);
std::vector<std::string> GatherFromRanks(Device& device, const std::string& text);

void WaitForRanks(Device& device);

}  // namespace starmoe
