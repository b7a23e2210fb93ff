#include "engine/io/tensor_transfer.h"

#include <algorithm>
#include <vector>

namespace starmoe {

void LoadTensor(const StoredTensor& from, const Part& to, int64_t first) {
  const int64_t end = std::min(first + ElementCount(from.shape), to.first + to.values.size());
  std::vector<float> values;
  for (int64_t i = std::max(first, to.first); i < end; i += kTransferElements) {
    values.resize(std::min(kTransferElements, end - i));
    ReadFloats(from, i - first, values);
    to.values.Slice(i - to.first, {std::ssize(values)}).Upload(values);
  }
}

}  // namespace starmoe
