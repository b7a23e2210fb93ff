// What a router's methods are shown, as Python classes.

#include "tools/python/router_views.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/base/error.h"
#include "engine/ops/linear.h"

namespace starmoe::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)

// Adds a read-only property to the class of Held<T>.
template <typename T>
auto PropertiesOf(nb::class_<Held<T>>& type) {
  return [&type](const char* name, auto get) {
    type.def_prop_ro(name, [get](const Held<T>& held) { return std::invoke(get, *held); });
  };
}

void CheckDrawable(int64_t rows, int64_t cols) {
  if (rows < 1 || cols < 1 || rows > Noise::kMostPositions || cols > Noise::kMostPositions)
    Reject("cannot draw {} by {} values", rows, cols);
}

Distribution DistributionNamed(const std::string& name) {
  if (name != "normal" && name != "uniform")
    Reject("a distribution is normal or uniform, not '{}'", name);
  return name == "normal" ? Distribution::kNormal : Distribution::kUniform;
}

void AddSetup(nb::module_& m) {
  nb::class_<RouterSetup>(m, "Setup")
      .def_ro("experts", &RouterSetup::experts)
      .def_ro("top_k", &RouterSetup::top_k)
      .def_ro("width", &RouterSetup::width)
      .def_ro("vocab_size", &RouterSetup::vocab_size)
      .def_ro("init_std", &RouterSetup::init_std)
      .def_ro("capacity_factor", &RouterSetup::capacity_factor)
      .def_prop_ro("real_experts", &RouterSetup::real_experts);
}

void AddTokens(nb::module_& m) {
  nb::class_<Held<Tokens>> type(m, "Tokens");
  const auto add = PropertiesOf(type);
  add("x", &Tokens::x);
  add("carried", &Tokens::carried);
  add("layer", &Tokens::layer);
  add("step", &Tokens::step);
  add("count", &Tokens::count);
  add("training", &Tokens::training);
  add("generating", [](const Tokens& t) { return t.purpose == Purpose::kGeneration; });
  add("ids", [](const Tokens& t) { return t.sequences.ids(); });
  add("positions", [](const Tokens& t) { return t.sequences.positions(); });
  type.def(
      "with_x",
      [](const Held<Tokens>& t, const Tensor& x) {
        Tokens other = *t;
        other.x = x;
        return Lend(t.device(), other);
      },
      "x"_a);
  type.def(
      "draw",
      [](const Held<Tokens>& t, const std::string& name, int64_t columns,
         const std::string& distribution) {
        CheckDrawable(1, columns);
        return t->Draw(name, DistributionNamed(distribution), columns);
      },
      "name"_a, "columns"_a, "distribution"_a = "normal");
  type.def(
      "draw_for_step",
      [](const Held<Tokens>& t, const std::string& name, int64_t rows, int64_t columns,
         const std::string& distribution) {
        CheckDrawable(rows, columns);
        return t->DrawForStep(name, DistributionNamed(distribution), rows, columns);
      },
      "name"_a, "rows"_a, "columns"_a, "distribution"_a = "normal");
  type.def(
      "sum_within_each",
      [](const Held<Tokens>& t, const Tensor& x) { return t->sequences.SumWithinEach(x); }, "x"_a);
  m.def("embed", [](const Held<Tokens>& t, const Tensor& table, int64_t vocab_size) {
    STARMOE_CHECK(
        table.shape().size() == 2 && table.rows() >= vocab_size && &table.device() == &t.device(),
        "a table of {} for {} ids", ToString(table.shape()), vocab_size);
    return Embed(table, t->sequences.ids());
  });
}

void AddRouting(nb::module_& m) {
  nb::class_<Held<Selection>> selection(m, "Selection");
  selection.def(
      "__init__",
      [](Held<Selection>* self, const Tensor& mask, int64_t most_pairs) {
        new (self)
            Held<Selection>(mask.device(), {mask, std::clamp<int64_t>(most_pairs, 0, mask.size())});
      },
      "mask"_a, "most_pairs"_a);
  PropertiesOf(selection)("mask", &Selection::mask);
  PropertiesOf(selection)("most_pairs", &Selection::most_pairs);

  nb::class_<Held<Routing>> routing(m, "Routing");
  PropertiesOf(routing)("scores", &Routing::scores);
  PropertiesOf(routing)("weights", &Routing::weights);
  PropertiesOf(routing)("mask", [](const Routing& r) { return r.selection.mask; });
  routing.def_prop_ro("tokens", [](const Held<Routing>& r) { return Lend(r.device(), r->tokens); });
  routing.def_prop_ro("observed",
                      [](const Held<Routing>& r) { return Lend(r.device(), r->observed); });

  nb::class_<Held<Totals>> totals(m, "Totals");
  PropertiesOf(totals)("step", &Totals::step);
  PropertiesOf(totals)("tokens", &Totals::tokens);
  PropertiesOf(totals)("epoch_steps", &Totals::epoch_steps);
  totals.def("__getitem__",
             [](const Held<Totals>& t, const std::string& name) { return (*t)[name]; });
  totals.def(
      "per_token", [](const Held<Totals>& t, const std::string& name) { return t->PerToken(name); },
      "name"_a);
  totals.def(
      "scheduled",
      [](const Held<Totals>& t, double peak, double last) { return t->schedule.Rate(peak, last); },
      "peak"_a, "last"_a);

  using Experts = Held<const LayerExperts*>;
  nb::class_<Experts>(m, "Experts")
      .def(
          "outputs", [](const Experts& e, const Tensor& weights) { return (*e)->Outputs(weights); },
          "weights"_a)
      .def("project", [](const Experts& e, const Tensor& x) { return (*e)->Project(x); }, "x"_a);
}

void AddScope(nb::module_& m) {
  nb::class_<Initializer>(m, "Initializer")
      .def_static("constant", &Constant)
      .def_static("normal", &Normal)
      .def_static("unit_rows", &UnitRows)
      .def_static("orthonormal_rows", &OrthonormalRows);
  const nb::class_<Held<Scope>> type(m, "HeldScope");
  m.def("declare", [](const Held<Scope>& scope, const std::string& name,
                      const std::vector<int64_t>& extents, const Initializer& initializer,
                      bool is_state, bool is_shared) {
    const Shape shape(extents.begin(), extents.end());
    if (shape.empty() || std::ranges::min(shape) < 1)
      Reject("{} cannot have the shape {}", name, ToString(shape));
    const Scope own = is_shared ? scope->ForAllLayers() : *scope;
    return is_state ? own.State(name, shape, initializer) : own.Parameter(name, shape, initializer);
  });
}

}  // namespace

void AddRouterViews(nb::module_& module) {
  AddSetup(module);
  AddTokens(module);
  AddRouting(module);
  AddScope(module);
}

}  // namespace starmoe::python
