#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "tests/support/tiny_model.h"

namespace starmoe {

struct RouterCase {
  std::string name;
  Overrides overrides;
  bool straight_through = false;  // Its weights have a gradient that is not their derivative.
};

// Every registered router with its defaults, and then with options that take other paths.
std::vector<RouterCase> RouterCases();

class WithEveryRouter : public testing::TestWithParam<RouterCase> {
 protected:
  // The case's overrides, and then these.
  static Overrides With(const Overrides& more);
};

#define STARMOE_FOR_EVERY_ROUTER(Suite)                                      \
  INSTANTIATE_TEST_SUITE_P(Routers, Suite, testing::ValuesIn(RouterCases()), \
                           [](const auto& test) { return test.param.name; })

// The tiny recipe's router by itself, in a bf16 model, as layer 0.
class LoneRouter {
 public:
  explicit LoneRouter(const Overrides& overrides);

  // A training micro-batch of the step under way: one sequence, unless `lengths` divide it.
  Routing Route(const Tensor& x, const std::vector<int64_t>& lengths = {});
  Routing Replay(const Tensor& x);  // The last one, as recompute would.
  float aux_loss() const { return driver_->aux_loss().Item(); }

  // Ends the step. Measuring is slow, so only a LoneRouter that is `reported` has metrics.
  Metrics FinishStep();

  Routing Evaluate(const Tensor& x, RouteDriver driver = RouteDriver::ForEvaluation()) const;

  Tensor Stored(const std::string& name) const { return parameters.Stored().at(name).values; }
  Tensor OwnLoss(const Routing& routing) const { return router->Loss(routing, routes_->SoFar(0)); }

  Parameters parameters;
  std::unique_ptr<Router> router;
  int64_t step = 1;
  bool reported = true;

 private:
  int64_t samples_ = 0;
  std::unique_ptr<Sequences> sequences_;
  std::unique_ptr<RouteStep> routes_;
  std::unique_ptr<RouteDriver> driver_;
};

// A linear gate whose logits are its inputs: the model's width must equal the number of experts.
void MakeGateTheIdentity(const LoneRouter& lone);

Tensor Matrix(int64_t cols, const std::vector<float>& values);

// 1 where the plan has the pair.
std::vector<float> Planned(const Plan& plan);

}  // namespace starmoe
