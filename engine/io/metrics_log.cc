#include "engine/io/metrics_log.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <string>

#include "engine/io/json_file.h"

namespace starmoe {
namespace {

using OrderedJson = nlohmann::ordered_json;

double WallTime() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// The events are rebuilt from metrics.jsonl under a later name, which a running TensorBoard
// follows.
Path ReplaceEventFile(const Path& folder) {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("events.out.tfevents.") && name.ends_with(".starmoe")) {
      std::filesystem::remove(entry.path());
    }
  }
  return folder / fmt::format("events.out.tfevents.{:.0f}.starmoe", WallTime());
}

// Calls visit(line, step, metrics) for each whole line; a kill can tear the last.
template <typename Visit>
void ForEachRecord(const Path& path, const Visit& visit) {
  const std::string logged = std::filesystem::exists(path) ? ReadFile(path) : "";
  for (const auto line : absl::StrSplit(logged, '\n')) {
    if (IsNestedTooDeeply({line.data(), line.size()})) continue;
    const OrderedJson record = OrderedJson::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!record.contains("step") || !record["step"].is_number_integer()) continue;
    Metrics metrics;
    for (const auto& [name, value] : record.items()) {
      if (name != "step" && value.is_number()) metrics.Set(name, value.template get<double>());
      if (value.is_array() &&
          std::all_of(value.begin(), value.end(), std::mem_fn(&OrderedJson::is_number))) {
        metrics.Set(name, value.template get<std::vector<double>>());
      }
    }
    visit(std::string(line), record["step"].template get<int64_t>(), metrics);
  }
}

// Cuts the file after `last_step`, replays what is left into `events`, and returns the path.
Path KeepUpTo(int64_t last_step, Path path, EventFile& events) {
  std::string kept;
  ForEachRecord(path, [&](const std::string& line, int64_t step, const Metrics& metrics) {
    if (step > last_step) return;
    kept += line + "\n";
    events.Write(step, metrics, WallTime());
  });
  WriteFileAtomically(path, kept);
  return path;
}

}  // namespace

void VisitLoggedSteps(const Path& folder,
                      const std::function<void(int64_t, const Metrics&)>& visit) {
  ForEachRecord(folder / kMetricsFile, [&](const std::string&, int64_t step,
                                           const Metrics& metrics) { visit(step, metrics); });
}

Metrics ReadScalars(const Path& folder, int64_t step) {
  Metrics found;
  VisitLoggedSteps(folder, [&](int64_t at, const Metrics& metrics) {
    for (const auto& [name, value] : metrics.entries()) {
      if (at == step && std::holds_alternative<double>(value)) found.Set(name, value);
    }
  });
  return found;
}

MetricsLog::MetricsLog(const Path& folder, int64_t last_step)
    : events_(ReplaceEventFile(folder)),
      lines_(KeepUpTo(last_step, folder / kMetricsFile, events_), OutputFile::Mode::kAppend) {}

std::string MetricsLine(int64_t step, const Metrics& metrics) {
  OrderedJson record = {{"step", step}};
  for (const Metrics::Entry& entry : metrics.entries()) {
    STARMOE_CHECK(entry.first != "step", "no metric may be called 'step'");
    std::visit([&](const auto& value) { record[entry.first] = value; }, entry.second);
  }
  return record.dump() + "\n";
}

void MetricsLog::Write(int64_t step, const Metrics& metrics) {
  lines_.Write(MetricsLine(step, metrics));
  events_.Write(step, metrics, WallTime());
}

}  // namespace starmoe
