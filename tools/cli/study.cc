#include "recipes/study/study.h"

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/report/report.h"
#include "recipes/study/cell.h"
#include "recipes/study/formats.h"
#include "tools/cli/commands.h"
#include "tools/cli/json_output.h"
#include "tools/cli/side_by_side.h"

namespace starmoe::cli {
namespace {

void List(const Study& study, bool json) {
  std::vector<std::string> folders(study.cells());
  for (size_t cell = 0; cell < folders.size(); ++cell) folders[cell] = study.RecipeOf(cell).out;
  if (json) return PrintJson({{"out", study.out.string()}, {"cells", folders}});
  for (size_t cell = 0; cell < folders.size(); ++cell) fmt::print("{} {}\n", cell, folders[cell]);
}

void Report(const Study& study, bool json) {
  const Comparison comparison = Compare(study);
  const std::string record = AsJson(comparison);
  WriteFileAtomically(study.out / kStudyFile, record);
  WriteFileAtomically(study.out / "study.csv", AsCsv(comparison));
  fmt::print("{}", json ? record : AsMarkdown(comparison));
  WriteOwnReport(study.out);
  CheckMatchedInUse(comparison);
}

// Both of these return an exit status, which is kCellDiverged if that is all that went wrong.

int RunCells(const Study& study, int64_t first, int64_t end, int64_t device_index) {
  SharedInputs shared(study);
  bool diverged = false;
  for (int64_t cell = first; cell < end; ++cell) {
    const CellOutcome outcome = RunCell(study, cell, shared, device_index);
    if (outcome.signal != 0) return 128 + outcome.signal;
    diverged |= outcome.diverged;
    WriteOwnReport(study.RecipeOf(cell).out);
  }
  return diverged ? kCellDiverged : 0;
}

int RunAllCells(const Study& study, const StudyArguments& arguments) {
  const auto cells = static_cast<int64_t>(study.cells());
  const auto check_cells = [&] {
    for (int64_t cell = 0; cell < cells; ++cell) CheckUnchanged(study, cell);
    const SharedInputs agreeing(study);
  };
  check_cells();
  int64_t fitting = cells;
  for (const Arm& arm : study.arms) fitting = std::min(fitting, CheckFits(arm));
  const int64_t jobs = std::min(cells, arguments.jobs.value_or(fitting));
  // Other processes could not read a study that came through a pipe.
  if (jobs == 1 || !std::filesystem::is_regular_file(study.file))
    return RunCells(study, 0, cells, 0);
  Inform("running {} cells, {} at a time", cells, jobs);
  const int status = RunCellsSideBySide(cells, jobs, study.Fingerprint());
  // Each process has read the inputs for itself.
  if (status == 0 || status == kCellDiverged) check_cells();
  return status;
}

}  // namespace

int RunStudy(const StudyArguments& arguments) {
  MuteMessages(arguments.slot.has_value());  // The first process has given the study's warnings.
  const Study study = LoadStudy(arguments.recipe, arguments.overrides);
  MuteMessages(false);
  if (arguments.fingerprint && arguments.fingerprint != study.Fingerprint()) {
    Reject("{} was changed while the study ran; run the command again", study.file.string());
  }
  if (arguments.list) {
    List(study, arguments.json);
    return 0;
  }
  if (!arguments.cell) {
    const int status = RunAllCells(study, arguments);
    if (status != 0 && status != kCellDiverged) return status;
    Report(study, arguments.json);
    return status == 0 ? 0 : 1;
  }
  const int64_t cell = *arguments.cell, cells = static_cast<int64_t>(study.cells());
  if (cell < 0 || cell >= cells) Reject("--cell must be from 0 to {}, but is {}", cells - 1, cell);
  CheckUnchanged(study, cell);
  const int64_t devices = study.RecipeOf(cell).device.DefaultRanks();
  const int status = RunCells(study, cell, cell + 1, arguments.slot.value_or(0) % devices);
  return status == kCellDiverged && !arguments.slot ? 1 : status;
}

}  // namespace starmoe::cli
