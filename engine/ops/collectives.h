#pragma once

// Small exchanges among all ranks, each of which must make the call and gets the same answer. With
// one rank they cost nothing; with more, those that return host values wait for the device.

#include <cstdint>
#include <string>
#include <vector>

#include "engine/tensor/tensor.h"

namespace starmoe {

// Of fp32 tensors, in one message. No gradient.
std::vector<Tensor> SumOverRanks(std::vector<Tensor> tensors);
Tensor JoinedSumOverRanks(const std::vector<Tensor>& tensors);  // End to end in one vector.

std::vector<double> SumOverRanks(Device& device, std::vector<double> values);

// Each rank's, in the order of the ranks.
std::vector<double> GatherFromRanks(Device& device, double value);
std::vector<std::string> GatherFromRanks(Device& device, const std::string& text);

void WaitForRanks(Device& device);

}  // namespace starmoe
