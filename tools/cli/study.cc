#include "recipes/study/study.h"

#include "engine/base/error.h"
#include "recipes/report/report.h"
#include "recipes/study/cell.h"
#include "recipes/study/comparison.h"
#include "tools/cli/commands.h"
#include "tools/cli/json_output.h"

namespace starmoe::cli {
namespace {

void List(const Study& study, bool json) {
  std::vector<std::string> folders(study.cells());
  for (size_t cell = 0; cell < folders.size(); ++cell) folders[cell] = study.RecipeOf(cell).out;
  if (json) return PrintJson({{"cells", folders}});
  for (size_t cell = 0; cell < folders.size(); ++cell) fmt::print("{} {}\n", cell, folders[cell]);
}

void Report(const Study& study, bool json) {
  const Comparison comparison(study);
  WriteFileAtomically(study.out / kStudyFile, comparison.Json());
  WriteFileAtomically(study.out / "study.csv", comparison.Csv());
  fmt::print("{}", json ? comparison.Json() : comparison.Table());
  WriteOwnReport(study.out);
}

}  // namespace

int RunStudy(const StudyArguments& arguments) {
  const Study study = LoadStudy(arguments.recipe, arguments.overrides);
  if (arguments.list) {
    List(study, arguments.json);
    return 0;
  }
  const auto cells = static_cast<int64_t>(study.cells());
  const int64_t first = arguments.cell.value_or(0);
  if (first < 0 || first >= cells)
    Reject("--cell must be from 0 to {}, but is {}", cells - 1, first);
  const int64_t end = arguments.cell ? first + 1 : cells;

  for (int64_t cell = first; cell < end; ++cell) CheckUnchanged(study, cell);
  if (!arguments.cell) {
    for (const Arm& arm : study.arms) CheckFits(arm);
  }
  SharedInputs shared(study);
  bool diverged = false;
  for (int64_t cell = first; cell < end; ++cell) {
    const CellOutcome outcome = RunCell(study, cell, shared);
    if (outcome.signal != 0) return 128 + outcome.signal;
    diverged |= outcome.diverged;
    WriteOwnReport(study.RecipeOf(cell).out);
  }
  if (!arguments.cell) Report(study, arguments.json);
  return diverged ? 1 : 0;
}

}  // namespace starmoe::cli
