// classifier_logits MODEL DEVICE DATA [COLUMN...]: writes the fp32 logits of a table's texts, or of
// the images in class folders, to standard output. They pass through the model as one batch.

#include <cstdio>
#include <string>
#include <vector>

#include "data/labelled/table.h"
#include "engine/base/message.h"
#include "engine/config/scalars.h"
#include "recipes/runner/runner.h"
#include "recipes/tasks/image_classification/images.h"
#include "recipes/tasks/text_classification/text_classification.h"

namespace starmoe {

Examples ReadExamples(const StoredModel& stored, const Path& data,
                      const std::vector<std::string>& columns) {
  ModelConfig model = stored.config();  // No target is used, so any labels will do.
  if (!model.ReadsImages()) {
    const LabelledTexts texts =
        ReadTable({data}, {.texts = columns, .regression = true}, Targets::kRequired);
    model.labels = {"value"};
    return TextExamples(
        texts, MetricSet::kAccuracy, *stored.RequireTokenizer(""), model.context, model,
        dynamic_cast<const TextClassificationConfig&>(*TaskChoice::Of(stored)).reading());
  }
  const ImageSet images = ListImages(data);
  model.labels = images.classes;
  return ImageExamples(images, PlainImageOptions(model.image), model);
}

void WriteLogits(const std::vector<std::string>& arguments) {
  ConfigNode settings = Nest("precision", Encode(std::string("fp32")));
  Merge(settings, Nest("device", Encode(arguments.at(1))));
  DeviceConfig config;
  Fields::Read(settings, config);
  const StoredModel stored(arguments.at(0));
  const Path data = arguments.at(2);
  const Examples examples = ReadExamples(stored, data, {arguments.begin() + 3, arguments.end()});
  std::vector<Examples::Draw> all(examples.size);
  for (int64_t example = 0; example < examples.size; ++example) all[example] = {example};

  Device device(config.NewBackend());
  const Runner runner(stored, device, config);
  RouteDriver driver = RouteDriver::ForEvaluation();
  const std::vector<float> logits =
      examples.Logits(runner.model(), examples.load(all), {driver}).ToFloats();
  std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
}

}  // namespace starmoe

int main(int argc, char** argv) {
  try {
    starmoe::WriteLogits({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    starmoe::WriteError(error.what());
    return 1;
  }
}
