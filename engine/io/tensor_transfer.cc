#include "engine/io/tensor_transfer.h"

#include <algorithm>
#include <vector>

namespace starmoe {

void LoadTensor(const StoredTensor& from, const Tensor& to, int64_t first) {
  const int64_t count = ElementCount(from.shape);
  std::vector<float> values;
  for (int64_t done = 0; done < count; done += kTransferElements) {
    values.resize(std::min(kTransferElements, count - done));
    ReadFloats(from, done, values);
    to.Slice(first + done, {std::ssize(values)}).Upload(values);
  }
}

}  // namespace starmoe
