#include "routing/core/totals.h"

#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "engine/ops/math.h"

namespace starmoe {

void Totals::Add(const Sums& more, int64_t more_tokens) {
  tokens += more_tokens;
  for (const auto& [name, sum] : more) {
    Tensor& total = sums[name];
    total = total ? total + sum : sum;
  }
}

Totals Totals::OverAllRanks() const {
  std::vector<Tensor> own;
  for (const auto& [name, sum] : sums) own.push_back(sum);
  const std::vector<Tensor> added = SumOverRanks(std::move(own));
  Totals all = *this;
  for (auto next = added.begin(); auto& [name, sum] : all.sums) sum = *next++;
  return all;
}

const Tensor& Totals::operator[](const std::string& name) const {
  const auto sum = sums.find(name);
  STARMOE_CHECK(sum != sums.end(), "the router gave no sum named '{}'", name);
  return sum->second;
}

Tensor Totals::PerToken(const std::string& name) const {
  return (*this)[name] / static_cast<double>(tokens);
}

}  // namespace starmoe
