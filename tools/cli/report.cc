#include "recipes/report/report.h"

#include "data/core/file_system.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {

int RunReport(const ReportArguments& arguments) {
  const Path out = arguments.out;
  if (std::filesystem::is_directory(out))
    Reject("--out must name a file, but {} is a folder", out.string());
  if (std::filesystem::exists(out) && !arguments.overwrite && !IsReport(out)) {
    Reject("{} exists and is not a report; choose another --out, or add --overwrite", out.string());
  }
  const std::string page = ReportOf({arguments.folders.begin(), arguments.folders.end()});
  CreateFolder(std::filesystem::absolute(out).parent_path());
  WriteFileAtomically(out, page);
  Inform("wrote {}", out.string());
  return 0;
}

}  // namespace starmoe::cli
