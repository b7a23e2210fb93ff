#include "engine/ops/collectives.h"

#include <algorithm>
#include <span>

#include "engine/base/portable.h"

namespace starmoe {
namespace {

// Every rank gives as many values, which fill whole int32s.
template <typename T>
std::vector<T> Gather(Device& device, const std::vector<T>& own) {
  const Mesh& mesh = device.mesh();
  if (mesh.ranks == 1) return own;
  std::vector<T> gathered(own.size() * mesh.ranks);
  if (device.communicator().TryGatherOnHost(std::as_bytes(std::span(own)),
                                            std::as_writable_bytes(std::span(gathered))))
    return gathered;
  const auto bytes = static_cast<int64_t>(std::span(own).size_bytes());
  const Tensor all = Tensor::Empty(device, {mesh.ranks, bytes / 4}, DType::kI32);
  const View place = all.view().Rows(mesh.rank, 1);
  device.backend().Upload(own.data(), place.data, bytes);
  device.communicator().AllGather(Peers::kAll, place, all.view());
  device.backend().Download(all.view().data, gathered.data(), bytes * mesh.ranks);
  return gathered;
}

}  // namespace

Tensor JoinedSumOverRanks(const std::vector<Tensor>& tensors) {
  Device& device = tensors.front().device();
  int64_t size = 0;
  for (const Tensor& tensor : tensors) size += tensor.size();
  Tensor joined = Tensor::Empty(device, {size});
  for (int64_t first = 0; const Tensor& tensor : tensors) {
    joined.Slice(first, tensor.shape()).Assign(tensor);
    first += tensor.size();
  }
  device.communicator().AllReduce(Peers::kAll, joined.view());
  return joined;
}

std::vector<Tensor> SumOverRanks(std::vector<Tensor> tensors) {
  if (tensors.empty() || tensors.front().device().mesh().ranks == 1) return tensors;
  const Tensor joined = JoinedSumOverRanks(tensors);
  for (int64_t first = 0; Tensor& tensor : tensors) {
    tensor = joined.Slice(first, tensor.shape());
    first += tensor.size();
  }
  return tensors;
}

std::vector<double> SumOverRanks(Device& device, std::vector<double> values) {
  const std::vector<double> all = Gather(device, values);
  std::ranges::fill(values, 0);
  for (size_t i = 0; i < all.size(); ++i) values[i % values.size()] += all[i];
  return values;
}

std::vector<double> GatherFromRanks(Device& device, double value) {
  return Gather(device, std::vector{value});
}

std::vector<std::string> GatherFromRanks(Device& device, const std::string& text) {
  const std::vector<int64_t> lengths = Gather(device, std::vector<int64_t>{std::ssize(text)});
  std::vector<char> padded(text.begin(), text.end());
  padded.resize(RoundUp(std::ranges::max(lengths) + 1, 4));
  const std::vector<char> all = Gather(device, padded);
  std::vector<std::string> texts(lengths.size());
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    texts[rank].assign(&all[rank * padded.size()], lengths[rank]);
  }
  return texts;
}

void WaitForRanks(Device& device) {
  device.backend().Synchronize();
  GatherFromRanks(device, 0);
}

}  // namespace starmoe
