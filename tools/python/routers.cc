// Routers whose methods are written in Python.

#include <absl/cleanup/cleanup.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "engine/base/error.h"
#include "routing/routers/registry.h"
#include "routing/routers/top_k.h"
#include "tools/python/router_views.h"

namespace starmoe::python {
namespace {

using Option = std::variant<bool, int64_t, double, std::string>;

// A Python class, as starmoe.register_router describes it.
struct RouterClass {
  nb::handle create;  // It is never released, so that configs can be copied without the GIL.
  std::string defined_in;
  std::set<std::string, std::less<>> methods;                         // Those that it overrides.
  std::vector<std::tuple<std::string, Option, std::string>> options;  // Key, value and help.
  bool is_causal, depends_on_ranks, has_cutoffs, reads_bf16;
  int64_t updates_before_routing;
  FreeExperts free;

  std::map<std::string, Option> OptionValues() const {
    std::map<std::string, Option> values;
    for (const auto& [key, value, help] : options) values[key] = value;
    return values;
  }
};

// Passes a value to Python. What can be passed back to a base class's method is lent whole.
template <typename T>
nb::object ToPython(Device& device, const T& value) {
  if constexpr (std::is_same_v<T, Tensor> || std::is_arithmetic_v<T> ||
                std::is_same_v<T, nb::object>) {
    return nb::cast(value);
  } else {
    return Lend(device, value);
  }
}

template <typename Result>
Result FromPython(const nb::object& result) {
  if constexpr (std::is_same_v<Result, Selection>) {
    if (nb::isinstance<Held<Selection>>(result)) return *nb::cast<const Held<Selection>&>(result);
    const auto mask = nb::cast<Tensor>(result);
    return {mask, mask.size()};
  } else if constexpr (!std::is_void_v<Result>) {
    return result.is_none() ? Result() : nb::cast<Result>(result);
  }
}

// Each method goes to Python only if the class overrides it.
#define STARMOE_DELEGATE(Method, name, ...)                                                     \
  return Has(name) ? Call<decltype(Base::Method(__VA_ARGS__))>(name __VA_OPT__(, ) __VA_ARGS__) \
                   : Base::Method(__VA_ARGS__)

template <typename Base>
class PythonRouter : public Base {
 public:
  template <typename... Args>
  PythonRouter(RouterClass type, const Scope& scope, const Args&... args)
      : Base(args...), type_(std::move(type)), device_(scope.device()) {}

  ~PythonRouter() override {
    const nb::gil_scoped_acquire gil;
    if (own_handle_) nb::inst_ptr<Held<Router*>>(own_handle_)->End();
    own_handle_.reset();
    instance_.reset();
  }

  void Build(const Scope& scope) {
    const nb::gil_scoped_acquire gil;
    const CurrentDevice current(device_);
    const nb::object lent = Lend(device_, scope);
    const absl::Cleanup take_back = [&] { nb::cast<Held<Scope>&>(lent).End(); };
    own_handle_ = Lend<Router*>(device_, this);
    try {
      instance_ = type_.create(own_handle_, type_.OptionValues(), RouterSetup(this->setup()), lent);
    } catch (const nb::python_error& exception) {
      FailWith(exception);
    }
  }

  bool ReadsBf16() const override { return type_.reads_bf16 && !HasJitter(); }
  int64_t UpdatesBeforeRouting() const override { return type_.updates_before_routing; }
  bool HasHindsight() const override { return Has("hindsight_loss"); }

  Tensor Input(const Tokens& t) const override { STARMOE_DELEGATE(Input, "input", t); }
  Tensor Carry(const Tokens& t) const override { STARMOE_DELEGATE(Carry, "carry", t); }
  Tensor Loss(const Routing& r, const Totals& so_far) const override {
    STARMOE_DELEGATE(Loss, "loss", r, so_far);
  }
  Tensor HindsightLoss(const Routing& r, const Tensor& slopes) const override {
    STARMOE_DELEGATE(HindsightLoss, "hindsight_loss", r, slopes);
  }
  Sums ObserveFirstInputs(const Tokens& t) const override {
    STARMOE_DELEGATE(ObserveFirstInputs, "observe_first_inputs", t);
  }
  void UpdateFromFirstInputs(const Totals& t) override {
    STARMOE_DELEGATE(UpdateFromFirstInputs, "update_from_first_inputs", t);
  }
  Sums ObserveInputs(const Tokens& t) const override {
    STARMOE_DELEGATE(ObserveInputs, "observe_inputs", t);
  }
  void UpdateBeforeRouting(const Totals& t) override {
    STARMOE_DELEGATE(UpdateBeforeRouting, "update_before_routing", t);
  }
  Sums Observe(const Routing& r) const override { STARMOE_DELEGATE(Observe, "observe", r); }
  void UpdateAfterStep(const Totals& layer, const Totals& model) override {
    STARMOE_DELEGATE(UpdateAfterStep, "update_after_step", layer, model);
  }
  std::vector<Tensor> AdaptedState() const override {
    STARMOE_DELEGATE(AdaptedState, "adapted_state");
  }
  void Adapt(const Totals& t, double rate) override { STARMOE_DELEGATE(Adapt, "adapt", t, rate); }
  void Calibrate(const Totals& t) override { STARMOE_DELEGATE(Calibrate, "calibrate", t); }
  Sums Measure(const Routing& r) const override { STARMOE_DELEGATE(Measure, "measure", r); }
  Tensor LinearGate() const override { STARMOE_DELEGATE(LinearGate, "linear_gate"); }
  void StartFrom(const Tensor& gate) override { STARMOE_DELEGATE(StartFrom, "start_from", gate); }

  Tensor ExpertLoss(const Routing& routing, const LayerExperts& experts) const override {
    if (!Has("expert_loss")) return Base::ExpertLoss(routing, experts);
    const nb::gil_scoped_acquire gil;
    const nb::object lent = Lend(device_, &experts);
    const absl::Cleanup take_back = [&] { nb::cast<Held<const LayerExperts*>&>(lent).End(); };
    return Call<Tensor>("expert_loss", routing, lent);
  }

  void Report(const Totals& totals, Metrics& metrics) const override {
    if (!Has("report")) return;
    for (const auto& [name, value] : Call<std::map<std::string, Metrics::Value>>("report", totals))
      metrics.Set(name, value);
  }

 protected:
  bool Has(std::string_view method) const { return type_.methods.contains(method); }

  template <typename Result, typename... Args>
  Result Call(const char* method, const Args&... args) const {
    const nb::gil_scoped_acquire gil;
    const CurrentDevice current(device_);
    nb::object result;
    try {
      result = instance_.attr(method)(ToPython(device_, args)...);
      return FromPython<Result>(result);
    } catch (const nb::python_error& exception) {
      FailWith(exception);
    } catch (const nb::cast_error&) {
      Fail(ErrorCode::kInternal, "{} must not return this {}; see help(starmoe.Router.{})", method,
           nb::inst_name(result).c_str(), method);
    }
  }

 private:
  bool HasJitter() const {
    if constexpr (std::is_same_v<Base, TopKRouter>) return this->has_jitter();
    return false;
  }

  RouterClass type_;
  Device& device_;
  nb::object own_handle_, instance_;
};

class PlainRouter final : public PythonRouter<Router> {
 public:
  PlainRouter(const RouterClass& type, const RouterConfig& /*config*/, const RouterSetup& setup,
              const Scope& scope)
      : PythonRouter(type, scope, setup) {}

  Tensor Score(const Tokens& t) const override { return Call<Tensor>("score", t); }
  Selection Select(const Tensor& scores, const Tokens& t) const override {
    return Call<Selection>("select", scores, t);
  }
  Tensor Weigh(const Tensor& scores, const Selection& s) const override {
    return Call<Tensor>("weigh", scores, s);
  }
  Tensor ExpertDistribution(const Tensor& scores) const override {
    return Has("expert_distribution") ? Call<Tensor>("expert_distribution", scores)
                                      : Router::ExpertDistribution(scores);
  }
};

class RouterOfLogits final : public PythonRouter<TopKRouter> {
 public:
  using Base = TopKRouter;

  RouterOfLogits(const RouterClass& type, const TopKOptions& options, const RouterSetup& setup,
                 const Scope& scope)
      : PythonRouter(type, scope, options, setup, scope) {}

  Tensor Logits(const Tensor& x) const override { return Call<Tensor>("logits", x); }
  Tensor Score(const Tokens& t) const override { STARMOE_DELEGATE(Score, "score", t); }
  Selection Select(const Tensor& scores, const Tokens& t) const override {
    STARMOE_DELEGATE(Select, "select", scores, t);
  }
  Tensor Weigh(const Tensor& scores, const Selection& s) const override {
    STARMOE_DELEGATE(Weigh, "weigh", scores, s);
  }
};

#undef STARMOE_DELEGATE

template <typename Base, typename Concrete>
class PythonConfig final : public Base {
 public:
  explicit PythonConfig(RouterClass type) : type_(std::move(type)) {}

  void Describe(Fields& f) override {
    Base::Describe(f);
    for (auto& [key, value, help] : type_.options)
      std::visit([&, &key = key, &help = help](auto& typed) { f.Add(key, typed, help); }, value);
    std::string place = type_.defined_in;  // What a recipe says of it is only for messages.
    f.Add(kDefinedInKey, place, "The Python code that defines this type.")
        .Affects(Impact::kInvocation)
        .ChangesLogits(false);
  }

  bool IsCausal() const override { return type_.is_causal; }
  bool DependsOnRanks() const override { return type_.depends_on_ranks; }
  FreeExperts Free() const override { return type_.free.count() > 0 ? type_.free : Base::Free(); }
  bool HasCutoffs() const override { return type_.has_cutoffs; }

  int64_t WeightsPerToken(int64_t width, int64_t experts) const override {
    const nb::gil_scoped_acquire gil;
    try {
      return nb::cast<int64_t>(
          type_.create.attr("weights_per_token")(type_.OptionValues(), width, experts));
    } catch (const nb::python_error& exception) {
      FailWith(exception);
    }
  }

  std::unique_ptr<Router> NewRouter(const RouterSetup& setup, const Scope& scope) const override {
    auto router = std::make_unique<Concrete>(type_, *this, setup, scope);
    router->Build(scope);
    return router;
  }

 private:
  RouterClass type_;
};

RouterClass ClassOf(const nb::callable& create, const nb::dict& traits) {
  const auto flag = [&](const char* name) { return nb::cast<bool>(traits[name]); };
  const auto methods = nb::cast<std::vector<std::string>>(traits["methods"]);
  return {
      create.inc_ref(),
      nb::cast<std::string>(traits["defined_in"]),
      {methods.begin(), methods.end()},
      nb::cast<decltype(RouterClass::options)>(traits["options"]),
      flag("is_causal"),
      flag("depends_on_ranks"),
      flag("has_cutoffs"),
      flag("reads_bf16"),
      nb::cast<int64_t>(traits["updates_before_routing"]),
      {nb::cast<int64_t>(traits["free_experts"][0]), nb::cast<int64_t>(traits["free_experts"][1])}};
}

// A notebook's cell may be run again, so a Python router replaces an earlier one of its name.
void AddRouter(const std::string& name, bool is_top_k, const nb::callable& create,
               const nb::dict& traits) {
  const auto row_of = [&](const RouterClass& type) -> PluginType<RouterConfig> {
    return {name, [is_top_k, type]() -> std::unique_ptr<RouterConfig> {
              if (is_top_k) return std::make_unique<PythonConfig<TopKConfig, RouterOfLogits>>(type);
              return std::make_unique<PythonConfig<RouterConfig, PlainRouter>>(type);
            }};
  };
  const RouterClass type = ClassOf(create, traits);
  RouterClass bare = type;
  bare.options.clear();
  const ConfigNode taken = row_of(bare).DefaultKeys();
  for (const auto& [key, value, help] : type.options) {
    if (key == "type" || taken.Find(key) != nullptr)
      Reject("model.moe.router.{} is already a key; give the option another name", key);
  }
  std::erase_if(RouterTypes(), [&](const PluginType<RouterConfig>& row) {
    return row.name == name && row.DefaultKeys().Find(kDefinedInKey) != nullptr;
  });
  AddPluginType(RouterTypes(), row_of(type));
}

TopKRouter& AsTopK(const Held<Router*>& router) { return dynamic_cast<TopKRouter&>(**router); }

// These are what `super()` reaches in a TopKRouter.
void AddBaseMethods(nb::class_<Held<Router*>>& type) {
  using Self = const Held<Router*>&;
  using HeldTokens = const Held<Tokens>&;
  using HeldRouting = const Held<Routing>&;
  using HeldTotals = const Held<Totals>&;
  type.def("offered", [](Self self) { return (*self)->offered(); })
      .def("input", [](Self self, HeldTokens t) { return AsTopK(self).TopKRouter::Input(*t); })
      .def("score", [](Self self, HeldTokens t) { return AsTopK(self).TopKRouter::Score(*t); })
      .def("select",
           [](Self self, const Tensor& scores, HeldTokens t) {
             return Lend(self.device(), AsTopK(self).TopKRouter::Select(scores, *t));
           })
      .def("weigh",
           [](Self self, const Tensor& scores, const Held<Selection>& selection) {
             return AsTopK(self).TopKRouter::Weigh(scores, *selection);
           })
      .def("loss", [](Self self, HeldRouting r,
                      HeldTotals so_far) { return AsTopK(self).TopKRouter::Loss(*r, *so_far); })
      .def("expert_loss",
           [](Self self, HeldRouting r, const Held<const LayerExperts*>& experts) {
             return AsTopK(self).TopKRouter::ExpertLoss(*r, **experts);
           })
      .def("observe", [](Self self, HeldRouting r) { return AsTopK(self).TopKRouter::Observe(*r); })
      .def("update_after_step", [](Self self, HeldTotals layer, HeldTotals model) {
        AsTopK(self).TopKRouter::UpdateAfterStep(*layer, *model);
      });
}

}  // namespace

void AddRouters(nb::module_& module) {
  AddRouterViews(module);
  nb::class_<Held<Router*>> type(module, "HeldRouter");
  AddBaseMethods(type);
  module.def("add_router", &AddRouter);
}

}  // namespace starmoe::python
