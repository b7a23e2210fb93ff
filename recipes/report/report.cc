#include "recipes/report/report.h"

#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include "data/core/file_system.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/model/installation.h"
#include "recipes/report/html.h"
#include "recipes/report/sections.h"
#include "recipes/run/run_folder.h"

namespace starmoe {
namespace report {

std::string ForEachOverlay(const Records& records,
                           const std::function<std::string(const Overlay&)>& draw) {
  std::vector<Overlay> overlays;
  for (const RunGroup& group : records.groups) {
    if (overlays.empty() || overlays.back().size() == kColours ||
        (records.groups.size() > kColours && overlays.back()[0]->baseline != group.baseline)) {
      overlays.emplace_back();
    }
    overlays.back().push_back(&group);
  }
  if (overlays.size() == 1) return draw(overlays[0]);
  std::string html;
  for (const Overlay& overlay : overlays) {
    const std::string others =
        overlay.size() > 1 ? fmt::format(" and {} more", overlay.size() - 1) : "";
    html += Folded(overlay[0]->name + others, draw(overlay), /*open=*/html.empty());
  }
  return html;
}

std::vector<Series> CurvesOf(const Overlay& overlay, const std::string& pattern) {
  std::vector<Series> series;
  for (const RunGroup* group : overlay)
    series.push_back({group->name, {Colour(series.size())}, group->Curve(pattern)});
  return series;
}

std::string ForEachGroup(const Records& records,
                         const std::function<std::string(const RunRecord&)>& draw) {
  if (records.HasOneRun()) return draw(records.groups[0].runs[0]);
  std::string html;
  for (const auto& [name, baseline, runs] : records.groups) {
    html +=
        Folded(runs.size() > 1 ? fmt::format("{}, seed {}", name, runs[0].Setting("seed")) : name,
               draw(runs[0]), /*open=*/records.groups.size() <= 2);
  }
  return html;
}

}  // namespace report

std::string ReportOf(const std::vector<Path>& folders) {
  const report::Records records = report::ReadRecords(folders);
  const std::vector<std::string>& names = records.names;
  const std::string title = names.size() <= 3
                                ? absl::StrJoin(names, " · ")
                                : fmt::format("{} and {} more", names[0], names.size() - 1);
  return report::Page(title, fmt::format("A report by starmoe {}", Version()),
                      {{"Overview", Overview(records)},
                       {"Comparison", Comparisons(records)},
                       {"Scores", Scores(records)},
                       {"Training", Training(records)},
                       {"Routers", Routers(records)},
                       {"Geometry", Geometry(records)},
                       {"Recipe", Recipes(records)}});
}

void WriteOwnReport(const Path& folder) {
  const Path file = folder / kReportFile;
  try {
    const bool exists = std::filesystem::exists(file);
    if (exists && !IsReport(file)) Reject("{} is another file, which is kept", file.string());
    const std::string page = ReportOf({folder});
    if (!exists || ReadFile(file) != page) WriteFileAtomically(file, page);
  } catch (const Error& error) {
    Warn("no report was written: {}", error.what());
  }
}

bool IsReport(const Path& file) {
  return AsChars(MappedFile(file).bytes()).starts_with(report::kPageOpening);
}

}  // namespace starmoe
