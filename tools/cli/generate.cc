#include "recipes/model/generate.h"

#include "engine/base/error.h"
#include "recipes/runner/runner.h"
#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"
#include "tools/cli/watched_model.h"

namespace starmoe::cli {

int RunGenerate(const GenerateArguments& arguments) {
  const auto device_config = ReadSettings<DeviceConfig>(arguments.device);
  const auto sampling = ReadSettings<SamplingConfig>(arguments.sampling);
  const StoredModel stored = OpenModel(arguments);
  if (!stored.config().PredictsTokens())
    Reject("{} is a classifier, which writes no text", stored.name());
  const auto tokenizer = stored.RequireTokenizer(arguments.tokenizer);
  Device device(device_config.NewBackend());
  const Runner runner(stored, device, device_config);

  const Generation result = Generate(runner.model(), *tokenizer, stored.generation().EndTokens(),
                                     stored.context(), arguments.prompt, sampling);
  if (arguments.json) {
    PrintJson({{"text", result.text}, {"tokens", result.tokens}});
  } else {
    fmt::print("{}\n", result.text);
  }
  return 0;
}

}  // namespace starmoe::cli
