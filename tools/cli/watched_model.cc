#include "tools/cli/watched_model.h"

#include "engine/base/error.h"
#include "recipes/recipe/config_file.h"
#include "recipes/tasks/registry.h"
#include "tools/cli/settings.h"

namespace starmoe::cli {

StoredModel OpenModel(const ModelArguments& arguments) {
  StoredModel stored(arguments.model);
  stored.Override(arguments.overrides);
  stored.CheckTopKActs();
  stored.set_replay(arguments.replay);
  return stored;
}

EvaluationConfig ReadingOf(const WatchArguments& arguments, const StoredModel& stored) {
  if (stored.config().moe.layers.empty()) Reject("{} is dense, so it has no routes", stored.name());
  auto reading = ReadSettings<EvaluationConfig>(arguments.reading);
  if (!arguments.task.empty()) reading.tasks = {arguments.task};
  reading.data = arguments.data;
  reading.tokenizer = arguments.tokenizer;
  reading.text_columns = arguments.text_columns;
  TaskChoice::Of(stored)->PrepareProbe(reading, stored);
  return reading;
}

EvaluationConfig ScoredReadingOf(const WatchArguments& arguments, const StoredModel& stored) {
  EvaluationConfig reading = ReadingOf(arguments, stored);
  reading.seq_len = ReadSettings<EvaluationConfig>(arguments.reading).seq_len;
  return reading;
}

geometry::ProbeConfig ProbeConfigOf(const ProbeArguments& arguments) {
  using geometry::ProbeConfig;
  if (arguments.settings_file.empty()) return ReadSettings<ProbeConfig>(arguments.settings);
  return ReadSettings<ProbeConfig>(arguments.settings,
                                   ConfigFile(kProbeSettings, arguments.settings_file).Keys());
}

}  // namespace starmoe::cli
