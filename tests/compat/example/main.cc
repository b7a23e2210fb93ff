// The whole starmoe command line, with one more router and one more callback.

#include <starmoe/starmoe.h>

#include <cmath>

namespace {

using namespace starmoe;

// Sends a token to the experts whose centres are nearest.
class NearestRouter final : public TopKRouter {
 public:
  NearestRouter(const TopKOptions& options, double temperature, const RouterSetup& n,
                const Scope& scope)
      : TopKRouter(options, n, scope),
        temperature_(temperature),
        centres_(scope.Parameter("centres", {n.experts, n.width}, Normal(n.init_std))) {}

  // Minus the squared distance, but for a term that is the same for all of a token's experts.
  Tensor Logits(const Tensor& x) const override {
    const Tensor lengths = Reshape(Sum(centres_ * centres_, 1), {1, centres_.rows()});
    return (2 * Linear(x, centres_) - lengths) / temperature_;
  }

 private:
  double temperature_;
  Tensor centres_;
};

struct NearestConfig final : TopKConfig {
  double temperature = 1;

  void Describe(Fields& f) override {
    TopKConfig::Describe(f);
    f.Add("temperature", temperature, "Divides the logits.").Above(0);
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    return std::make_unique<NearestRouter>(*this, temperature, setup, scope);
  }
};

// Logs the training loss in bits.
class Bits final : public Callback {
 public:
  void OnStep(const Progress& progress, Metrics& metrics) override {
    if (progress.IsDue(100)) metrics.Set("bits", *metrics.Scalar("loss") / std::log(2.0));
  }
};

struct BitsConfig final : CallbackConfig {
  void Describe(Fields&) override {}

  std::unique_ptr<Callback> NewCallback(const CallbackContext&) const override {
    return std::make_unique<Bits>();
  }
};

}  // namespace

int main(int argc, char** argv) {
  starmoe::AddRouter<NearestConfig>("nearest");
  starmoe::AddCallback<BitsConfig>("bits");
  return starmoe::RunCommandLine(argc, argv);
}
