#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "engine/backend/watched.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/comm/team.h"
#include "engine/ops/collectives.h"
#include "recipes/selftest/router_contract.h"
#include "tools/cli/json_output.h"
#include "tools/cli/ranks.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {
namespace {

// The implementations that ran each kernel that has several. A fallback gives right results, and
// would otherwise pass for a proof of the fast path.
using Implementations = std::map<std::string, std::set<std::string>>;

struct ImplementationWatcher final : KernelWatcher {
  void Begin(const KernelCall& /*call*/) override {}
  void End(const KernelCall& call, const char* implementation) override {
    if (*implementation != 0) seen[call.name].insert(implementation);
  }

  Implementations seen;
};

class Tally {
 public:
  // Failures are printed at once, in case the next case takes the device down.
  void Add(const SelftestCase& test, const CaseResult& result, const Implementations& ran) {
    Group& group = groups_[test.name.substr(0, test.name.find('_'))];
    ++(result.passed ? group.passed : group.failed);
    group.worst = std::max(group.worst, result.error);
    if (test.family == kGradientFamily) implementations_[test.name] = ran;
    if (result.passed) {
      ++passed_;
      return;
    }
    failures_[test.name] = result.detail;
    Inform("FAILED {}: {}", test.name, result.detail);
  }

  void PrintAsJson(const Device& device) const {
    std::map<std::string, double> worst;
    for (const auto& [name, group] : groups_) worst[name] = group.worst;
    PrintJson({{"device", device.backend().Description()},
               {"ranks", device.mesh().ranks},
               {"passed", passed_},
               {"failed", failures_.size()},
               {"failures", failures_},
               {"worst", worst},
               {"implementations", implementations_}});
  }

  void PrintAsTable(const Device& device) const {
    fmt::print("{}\n{:24}{:>7}{:>7}  worst error / tolerance\n", device.backend().Description(), "",
               "passed", "failed");
    for (const auto& [name, group] : groups_) {
      fmt::print("{:24}{:7}{:7}  {:.2f}\n", name, group.passed, group.failed, group.worst);
    }
    for (const auto& [name, kernels] : implementations_) {
      std::vector<std::string> uses;
      for (const auto& [kernel, ran] : kernels) {
        uses.push_back(fmt::format("{} by {}", kernel, fmt::join(ran, " and ")));
      }
      if (!uses.empty()) fmt::print("{} ran {}\n", name, fmt::join(uses, ", "));
    }
    fmt::print("{} passed, {} failed\n", passed_, failures_.size());
  }

  bool passed() const { return failures_.empty(); }

 private:
  struct Group {
    int passed = 0, failed = 0;
    double worst = 0;
  };

  std::map<std::string, Group> groups_;
  std::map<std::string, std::string> failures_;
  std::map<std::string, Implementations> implementations_;
  int passed_ = 0;
};

// Gives every rank the same result: a failure if any had one, and otherwise the largest error.
CaseResult WorstOfRanks(Device& device, const CaseResult& own) {
  if (device.mesh().ranks == 1) return own;
  CaseResult worst{true, std::ranges::max(GatherFromRanks(device, own.error))};
  const std::string failure = fmt::format("rank {}: {}", device.mesh().rank, own.detail);
  for (const std::string& detail : GatherFromRanks(device, own.passed ? "" : failure)) {
    if (worst.passed && !detail.empty()) worst = {false, worst.error, detail};
  }
  return worst;
}

// Each rank makes its own choices, and may fall back alone.
Implementations UnionOfRanks(Device& device, Implementations ran) {
  if (device.mesh().ranks == 1) return ran;
  for (const std::string& text : GatherFromRanks(device, Json(ran).dump())) {
    for (auto& [kernel, names] : Json::parse(text).get<Implementations>()) ran[kernel].merge(names);
  }
  return ran;
}

std::vector<SelftestCase> ChosenCases(std::vector<SelftestCase> cases,
                                      const SelftestArguments& arguments,
                                      const DeviceConfig& device) {
  std::set<std::string> families;
  for (const SelftestCase& test : cases) families.insert(test.family);
  if (!arguments.family.empty() && !families.contains(arguments.family)) {
    Reject("there is no family '{}'; {}", arguments.family,
           Suggest(arguments.family, {families.begin(), families.end()}));
  }
  std::erase_if(cases, [&](const SelftestCase& test) {
    return (!arguments.family.empty() && test.family != arguments.family) ||
           (arguments.quick && test.large) || test.name.find(arguments.only) == std::string::npos ||
           (test.precision && device.PrecisionOr(*test.precision) != test.precision) ||
           (test.precision == Precision::kInt16 && device.MayUseGpus());
  });
  if (cases.empty()) Reject("no case has '{}' in its name; --list shows them", arguments.only);
  return cases;
}

void ListCases(const std::vector<SelftestCase>& cases, bool json) {
  Json families;
  for (const SelftestCase& test : cases) {
    families[test.family].push_back(test.name);
    if (!json) fmt::print("{:14}{}\n", test.family, test.name);
  }
  if (json) PrintJson({{"families", families}});
}

// Returns the settings that all ranks must agree on before they start.
ConfigNode Agenda(const std::vector<SelftestCase>& cases, const SelftestArguments& arguments,
                  const std::optional<Recipe>& recipe) {
  ConfigNode chosen{.kind = ConfigNode::Kind::kScalar, .is_string = true};
  chosen.text = fmt::format("{} by --only '{}' --family '{}'{}", cases.size(), arguments.only,
                            arguments.family, arguments.quick ? " --quick" : "");
  ConfigNode agenda = Nest("cases", chosen);
  if (recipe) Merge(agenda, Fields::Write(*recipe));
  return agenda;
}

Mesh MeshFor(const Launch& launch, std::optional<Recipe>& recipe) {
  if (!recipe) return {launch.rank, launch.ranks, launch.ranks % 2 == 0 ? 2 : 1};
  recipe->train.batch_size = launch.ranks * recipe->train.micro_batch_size;
  return LayOut(*recipe, launch.ranks, launch.rank);
}

}  // namespace

int RunSelftest(const SelftestArguments& arguments) {
  Launch launch = TakeRank(arguments.ranks);
  Settings settings = arguments.overrides;
  settings.insert(settings.end(), arguments.device.begin(), arguments.device.end());
  std::optional<Recipe> recipe;
  if (!arguments.recipe.empty()) recipe = LoadRecipe(arguments.recipe, settings);
  const bool of_router = !arguments.router.empty();
  if (of_router) recipe = RouterContractRecipe(arguments.router, settings);
  if (of_router && arguments.ranks.value_or(launch.ranks) > 1) {
    Reject("--router needs one rank; --recipe compares a model's gradients on several");
  }
  const DeviceConfig config = recipe ? recipe->device : ReadSettings<DeviceConfig>(settings);
  if (arguments.list) {
    launch.ranks = arguments.ranks.value_or(launch.ranks);
  } else if (const int64_t ranks = RanksToStart(launch, arguments.ranks, config);
             ranks > 1 && !of_router) {
    return RunLocalRanks(ranks, OwnArguments());
  }

  const Mesh mesh = MeshFor(launch, recipe);
  const std::vector<SelftestCase> cases = ChosenCases(of_router ? RouterContractCases(recipe->model)
                                                      : recipe  ? RecipeCases(*recipe, mesh)
                                                                : StandardCases(mesh),
                                                      arguments, config);
  if (arguments.list) {
    ListCases(cases, arguments.json);
    return 0;
  }

  ImplementationWatcher watcher;
  Device device(Watched(config.NewBackend(launch.local_rank), watcher));
  const Team team{mesh, Path(arguments.folder) / ".starmoe-selftest",
                  Agenda(cases, arguments, recipe), Seconds(ParallelConfig().timeout_seconds)};
  return team.Run(device, [&](const Team::Context&) {
    Tally tally;
    for (const SelftestCase& test : cases) {
      watcher.seen.clear();
      const CaseResult worst = WorstOfRanks(device, test.run(device));
      tally.Add(test, worst, UnionOfRanks(device, watcher.seen));
    }
    arguments.json ? tally.PrintAsJson(device) : tally.PrintAsTable(device);
    return tally.passed() ? 0 : 1;
  });
}

}  // namespace starmoe::cli
