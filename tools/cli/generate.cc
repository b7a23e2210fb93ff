#include "recipes/eval/generate.h"

#include "engine/base/error.h"
#include "recipes/run/loaded_model.h"
#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {

int RunGenerate(const GenerateArguments& arguments) {
  const auto device_config = ReadSettings<DeviceConfig>(arguments.device);
  const auto sampling = ReadSettings<SamplingConfig>(arguments.sampling);
  const ModelSource source(arguments.model);
  if (source.config().IsEncoder())
    Reject("{} is a classifier, which writes no text", source.name());
  const auto tokenizer = RequireTokenizer(source, arguments.tokenizer);
  Device device(device_config.NewBackend());
  const LoadedModel model(source, device, device_config);

  const Generation result = Generate(model.llama(), *tokenizer, source.generation().EndTokens(),
                                     source.context(), arguments.prompt, sampling);
  if (arguments.json) {
    PrintJson({{"text", result.text}, {"tokens", result.tokens}});
  } else {
    fmt::print("{}\n", result.text);
  }
  return 0;
}

}  // namespace starmoe::cli
