// Follows the routes of fixed tokens through training: how many change from one measurement to the
// next (churn), and how many were already the final ones (saturation).

#include <absl/strings/numbers.h>

#include <algorithm>
#include <map>

#include "data/core/file_system.h"
#include "engine/base/message.h"
#include "engine/io/safetensors.h"
#include "recipes/callbacks/held_out_routes.h"
#include "recipes/callbacks/registry.h"
#include "recipes/probe/probe_files.h"

namespace starmoe {
namespace {

// For each layer, the selected places in its flattened mask [T,E], ascending.
using Routes = std::map<std::string, std::vector<int32_t>>;

void SaveRoutes(const Routes& routes, const Path& file) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [layer, pairs] : routes)
    entries.push_back({layer, DType::kI32, {std::ssize(pairs)}});
  const Path partial = file.parent_path() / "partial";
  SafetensorsWriter writer(partial, entries);
  for (const auto& [layer, pairs] : routes) writer.Append(std::as_bytes(std::span(pairs)));
  writer.Finish();
  Publish(partial, file);
}

// The pairs that both have, over those of the one that has more. For top-k routes that is the mean
// share of a token's k experts.
double Overlap(const std::vector<int32_t>& pairs, const StoredTensor& saved) {
  std::vector<int32_t> earlier(saved.bytes.size() / sizeof(int32_t)), both;
  std::ranges::copy(saved.bytes.first(earlier.size() * sizeof(int32_t)),
                    std::as_writable_bytes(std::span(earlier)).begin());
  std::ranges::set_intersection(pairs, earlier, std::back_inserter(both));
  const size_t most = std::max(pairs.size(), earlier.size());
  return most == 0 ? 1 : static_cast<double>(both.size()) / static_cast<double>(most);
}

// A damaged file costs its own measurement, and not the run.
std::map<std::string, double> Overlaps(const Routes& routes, const Path& earlier) {
  try {
    const SafetensorsFile file(earlier);
    std::map<std::string, double> overlaps;
    for (const auto& [layer, pairs] : routes) overlaps[layer] = Overlap(pairs, file.Get(layer));
    return overlaps;
  } catch (const Error& error) {
    Warn("churn leaves out an earlier measurement: {}", error.what());
    return {};
  }
}

class Churn final : public Callback {
 public:
  Churn(int64_t every, int64_t tokens, const CallbackContext& context)
      : every_(every),
        tokens_(tokens),
        task_(context.task),
        folder_(context.folder_link / kChurnFolder / fmt::format("{}-tokens", tokens)) {}

  void OnStep(const Progress& progress, Metrics& metrics) override {
    const bool leads = task_.model().device().mesh().leads();
    if (leads && !std::exchange(has_begun_, true)) FindEarlier(progress.step);
    if (!progress.IsDue(every_)) return;
    const Routes routes = Measure();
    if (!leads || routes.empty()) return;
    Log(routes, /*is_last=*/progress.step >= progress.steps, metrics);
    CreateFolder(folder_);
    SaveRoutes(routes,
               earlier_[progress.step] = folder_ / fmt::format("{}.safetensors", progress.step));
  }

 private:
  // Routes from `step` on are of steps that a resume is about to take again.
  void FindEarlier(int64_t step) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, absent)) {
      const Path& file = entry.path();
      int64_t at = 0;
      if (file.extension() == ".safetensors" && absl::SimpleAtoi(file.stem().string(), &at))
        earlier_[at] = file;
    }
    std::erase_if(earlier_, [&](const auto& entry) {
      return entry.first >= step && std::filesystem::remove(entry.second);
    });
  }

  Routes Measure() const {
    Routes routes;
    std::map<int64_t, int64_t> places;
    VisitHeldOutRoutes(task_, tokens_, [&](int64_t layer, const TokenBatch&, auto mask) {
      std::vector<int32_t>& pairs = routes[std::to_string(layer)];
      for (int64_t& place = places[layer]; const float selected : mask) {
        if (selected != 0) pairs.push_back(static_cast<int32_t>(place));
        ++place;
      }
    });
    return routes;
  }

  void Log(const Routes& routes, bool is_last, Metrics& metrics) const {
    if (earlier_.empty()) return;
    std::vector<double> steps;
    std::map<std::string, std::vector<double>> overlaps;
    for (auto at = is_last ? earlier_.begin() : std::prev(earlier_.end()); at != earlier_.end();
         ++at) {
      const std::map<std::string, double> shares = Overlaps(routes, at->second);
      if (!shares.empty()) steps.push_back(static_cast<double>(at->first));
      for (const auto& [layer, share] : shares) overlaps[layer].push_back(share);
    }
    for (const auto& [layer, shares] : overlaps) {
      metrics.Set(fmt::format("router/{}/churn", layer), 1 - shares.back());
      if (is_last) metrics.Set(fmt::format("router/{}/saturation", layer), shares);
    }
    if (is_last) metrics.Set("saturation_steps", steps);
  }

  int64_t every_, tokens_;
  const ModelTask& task_;
  Path folder_;
  bool has_begun_ = false;
  std::map<int64_t, Path> earlier_;  // The files of the measurements so far, by step.
};

struct ChurnConfig final : CallbackConfig {
  int64_t every = 200;
  int64_t tokens = 4096;

  void Describe(Fields& f) override {
    f.Add("every", every, "Steps between measurements, beside the last step's.").AtLeast(1);
    f.Add("tokens", tokens, "How many held-out tokens to follow.").Between(1, 1 << 16);
  }

  std::unique_ptr<Callback> NewCallback(const CallbackContext& context) const override {
    return std::make_unique<Churn>(every, tokens, context);
  }
};

}  // namespace

std::unique_ptr<CallbackConfig> NewChurnConfig() { return std::make_unique<ChurnConfig>(); }

}  // namespace starmoe
