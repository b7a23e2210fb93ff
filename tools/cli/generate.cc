#include "recipes/eval/generate.h"

#include "engine/base/error.h"
#include "engine/tensor/device_factory.h"
#include "recipes/run/model_source.h"
#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {

int RunGenerate(const GenerateArguments& arguments) {
  const auto device_config = ReadSettings<DeviceConfig>(arguments.device);
  const auto sampling = ReadSettings<SamplingConfig>(arguments.sampling);
  const ModelSource source(arguments.model);
  if (arguments.tokenizer.empty() && !HasTokenizer(source.folder())) {
    Reject("{} has no tokenizer.model; name one with --tokenizer", arguments.model);
  }
  const auto tokenizer =
      LoadTokenizer(arguments.tokenizer.empty() ? source.folder() : Path(arguments.tokenizer));
  LlamaConfig config;
  Fields::Read(source.model(), config, "model");

  Device device(device_config.NewBackend());
  Parameters parameters(device, device_config.ComputeType(device.backend()));
  const Llama model(config, Scope(parameters));
  parameters.Allocate(Parameters::Use::kInference);
  source.LoadInto(parameters, /*seed=*/0);

  const Generation result =
      Generate(model, *tokenizer, source.context(), arguments.prompt, sampling);
  if (arguments.json) {
    PrintJson({{"text", result.text}, {"tokens", result.tokens}});
  } else {
    fmt::print("{}\n", result.text);
  }
  return 0;
}

}  // namespace starmoe::cli
