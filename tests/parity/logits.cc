// logits MODEL PRECISION DEVICE CACHED TOKEN...: writes a sequence's fp32 logits to standard
// output. If CACHED is 1, the tokens go through generation's cache, in runs of 1 to 3.

#include <cstdio>
#include <string>
#include <vector>

#include "engine/base/message.h"
#include "recipes/runner/runner.h"

namespace starmoe {

void WriteLogits(std::span<char*> arguments) {
  ConfigNode settings = Nest("precision", Encode(std::string(arguments[1])));
  Merge(settings, Nest("device", Encode(std::string(arguments[2]))));
  DeviceConfig config;
  Fields::Read(settings, config);
  std::vector<int32_t> tokens;
  for (const char* token : arguments.subspan(4)) tokens.push_back(std::stoi(token));

  Device device(config.NewBackend());
  const Runner runner(StoredModel(arguments[0]), device, config);
  const bool cached = std::string(arguments[3]) == "1";
  SequenceCache cache{std::ssize(tokens)};
  for (std::span<const int32_t> left = tokens; !left.empty();) {
    const auto run =
        left.first(cached ? std::min(left.size(), left.size() % 5 % 3 + 1) : left.size());
    left = left.subspan(run.size());
    RouteDriver driver = RouteDriver::ForEvaluation();
    const Tensor hidden =
        runner.model().Forward(ModelInput::OfTokens(run, std::ssize(run)),
                               {.driver = driver, .cache = cached ? &cache : nullptr});
    const std::vector<float> logits = runner.model().Logits(hidden).ToFloats();
    std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
  }
}

}  // namespace starmoe

int main(int argc, char** argv) {
  try {
    starmoe::WriteLogits(std::span(argv, argc).subspan(1));
    return 0;
  } catch (const std::exception& error) {
    starmoe::WriteError(error.what());
    return 1;
  }
}
