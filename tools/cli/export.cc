#include "recipes/model/export.h"

#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {

int RunExport(const ExportArguments& arguments) {
  const auto config = ReadSettings<ExportConfig>(arguments.settings);
  const std::string model_type = ExportModel(StoredModel(arguments.model), config, arguments.out);
  if (arguments.json) {
    PrintJson({{"out", arguments.out}, {"model_type", model_type}});
  } else {
    fmt::print("{} loads in transformers as {}\n", arguments.out, model_type);
  }
  return 0;
}

}  // namespace starmoe::cli
