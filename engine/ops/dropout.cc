#include "engine/ops/dropout.h"

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {
namespace {

Tensor Dropped(const Tensor& x, const Dropout& dropout, const Tensor& used_rows) {
  Tensor y = x.ReuseOrAllocate();
  x.backend().encoder().Dropout(x.view(), dropout.mask(), dropout.unit, y.view(),
                                ViewOrNull(used_rows));
  return y;
}

}  // namespace

Tensor Drop(Tensor x, const Dropout& dropout, const Tensor& used_rows) {
  if (dropout.rate == 0) return x;
  STARMOE_CHECK(dropout.keys.rows() == x.rows(), "{} keys for {} rows", dropout.keys.rows(),
                x.rows());
  const std::shared_ptr<Gradient> to = x.gradient();
  Tensor y = Dropped(x, dropout, used_rows);
  Record(y, {to}, [to, dropout, used_rows](const Tensor& d_y) {
    to->Add(Dropped(d_y, dropout, used_rows));
  });
  return y;
}

Dropout Dropouts::OfElements(std::string_view name, double rate, const Sequences& sequences) const {
  if (!first_sample_ || rate == 0) return {};
  return {static_cast<float>(rate), sequences.Draw(NoiseNamed(name), 2)};
}

Dropout Dropouts::OfSequences(std::string_view name, double rate,
                              const Sequences& sequences) const {
  if (!first_sample_ || rate == 0) return {};
  return {static_cast<float>(rate), sequences.DrawForEach(NoiseNamed(name), 2), DropUnit::kRow};
}

Noise Dropouts::NoiseNamed(std::string_view name) const {
  return {Random(seed_, fmt::format("dropout/{}", name)), Distribution::kUniform,
          first_sample_.value_or(0)};
}

}  // namespace starmoe
