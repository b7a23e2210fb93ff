#include "engine/io/metrics_log.h"

#include <absl/strings/str_split.h>
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <chrono>
#include <string>

namespace starmoe {
namespace {

using Json = nlohmann::ordered_json;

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

}  // namespace

MetricsLog::MetricsLog(const Path& folder, int64_t last_step) : events_(ReplaceEventFile(folder)) {
  const Path path = folder / "metrics.jsonl";
  const std::string logged = std::filesystem::exists(path) ? ReadFile(path) : "";
  std::string kept;
  for (const auto line : absl::StrSplit(logged, '\n')) {
    // A kill can tear the last line.
    const Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!record.contains("step") || record["step"] > last_step) continue;
    kept.append(line.data(), line.size()).push_back('\n');
    Metrics metrics;
    for (const auto& [name, value] : record.items()) {
      if (name != "step" && value.is_number()) metrics.Set(name, value.get<double>());
    }
    events_.Write(record["step"], metrics, WallTime());
  }
  WriteFileAtomically(path, kept);
  lines_.emplace(path, OutputFile::Mode::kAppend);
}

void MetricsLog::Write(int64_t step, const Metrics& metrics) {
  Json record = {{"step", step}};
  for (const Metrics::Entry& entry : metrics.entries()) {
    std::visit([&](const auto& value) { record[entry.first] = value; }, entry.second);
  }
  lines_->Write(record.dump() + "\n");
  events_.Write(step, metrics, WallTime());
}

}  // namespace starmoe
