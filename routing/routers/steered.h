#pragma once

#include "routing/routers/cutoffs.h"
#include "routing/routers/top_k.h"

namespace starmoe {

// A linear gate that gives every token its first expert, and the further ones whose merits pass a
// single cut-off. That is steered so that tokens have k on average, and none has over 4 k.
class SteeredRouter : public TopKRouter {
 public:
  // The counts are stored under `merit_name`.
  SteeredRouter(std::string_view merit_name, const RouterSetup& setup, const Scope& scope);

  virtual Tensor MeritsOf(const Tensor& scores, const Tokens& tokens) const = 0;  // [T,E]

  bool ReadsBf16() const override { return true; }
  Tensor Logits(const Tensor& x) const override;
  Tensor LinearGate() const override { return gate_; }
  void StartFrom(const Tensor& gate) override { gate_.Assign(gate); }

  Selection Select(const Tensor& scores, const Tokens& tokens) const override;
  Sums Observe(const Routing& routing) const override;
  void UpdateAfterStep(const Totals& layer, const Totals& model) override;
  void Calibrate(const Totals& totals) override;

 protected:
  float Cutoff() const;

 private:
  int64_t MostExperts() const;
  Tensor FurtherMerits(const Tensor& scores, const Tokens& tokens) const;

  Tensor gate_;     // [E,D]
  Tensor further_;  // [1]: k - 1
  RunningCounts running_;
};

}  // namespace starmoe
