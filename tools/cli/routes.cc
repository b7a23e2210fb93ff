#include <absl/strings/ascii.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "recipes/routes/survey.h"
#include "recipes/routes/views.h"
#include "recipes/runner/evaluation.h"
#include "tools/cli/json_output.h"
#include "tools/cli/settings.h"
#include "tools/cli/watched_model.h"

namespace starmoe::cli {
namespace {

namespace fs = std::filesystem;

enum class Output { kNone, kPage, kCapture };

Output CheckOut(const RoutesArguments& arguments) {
  const Path out = arguments.out;
  if (out.empty()) return Output::kNone;
  const std::string ending = absl::AsciiStrToLower(out.extension().string());
  if (ending != ".html" && ending != ".safetensors") {
    Reject("--out must end in .html, for a page, or .safetensors, for a capture");
  }
  if (fs::exists(out) && (!arguments.overwrite || fs::is_directory(out))) {
    Reject("{} exists; choose another --out, or add --overwrite", arguments.out);
  }
  const Path folder = fs::absolute(out).parent_path();
  if (!fs::is_directory(folder)) Reject("there is no folder {}", folder.string());
  return ending == ".html" ? Output::kPage : Output::kCapture;
}

// Each argument's load is counted apart, unless they are packed together, or so many that each is
// one document.
std::vector<RoutedData> OpenData(const EvaluationConfig& reading, const StoredModel& stored,
                                 bool packed) {
  constexpr size_t kMostApart = 9;
  const size_t each = packed || reading.data.size() > kMostApart ? reading.data.size() : 1;
  std::vector<RoutedData> all;
  for (std::span left(reading.data); !left.empty(); left = left.subspan(each)) {
    EvaluationConfig own = reading;
    own.data.assign(left.begin(), left.begin() + static_cast<int64_t>(each));
    CheckEvaluation(own, stored, Mesh());
    const SourceBudget budget{reading.limit, std::numeric_limits<int64_t>::max() / 2};
    const TaskChoice task = TaskChoice::Of(stored);
    Samples samples =
        packed ? task->OpenScoredSamples(own, stored) : task->OpenProbeInputs(own, stored, budget);
    if (reading.limit > 0) samples.count = std::min(samples.count, reading.limit);
    all.push_back({each > 1 ? fmt::format("{} inputs", each) : left[0], std::move(samples)});
  }
  return all;
}

// The result stream would escape the colours, so they go around it.
void Print(const Json& routes) {
  const char* no_colour = std::getenv("NO_COLOR");
  if (isatty(STDOUT_FILENO) == 0 || (no_colour != nullptr && *no_colour != 0)) {
    return fmt::print("{}", RoutesAsText(routes, Coloured::kNo));
  }
  dprintf(STDOUT_FILENO, "%s", RoutesAsText(routes, Coloured::kYes).c_str());
}

}  // namespace

int RunRoutes(const RoutesArguments& arguments) {
  if (arguments.text.has_value() != arguments.data.empty()) Reject("give either --text or --data");
  const Output output = CheckOut(arguments);
  const StoredModel stored = OpenModel(arguments);
  const EvaluationConfig reading =
      arguments.packed ? ScoredReadingOf(arguments, stored) : ReadingOf(arguments, stored);
  const auto config = ReadSettings<RoutesConfig>(arguments.settings).Settled(stored.config().moe);
  if (arguments.text && stored.config().ReadsImages()) {
    Reject("{} reads images; give class folders as --data", stored.name());
  }
  if (arguments.text && reading.no_start_token) Reject("--no-start-token is for --data");
  const std::unique_ptr<Tokenizer> tokenizer = arguments.text || !arguments.tokenizer.empty()
                                                   ? stored.RequireTokenizer(arguments.tokenizer)
                                                   : ReadableTokenizer(stored);
  const std::vector<RoutedData> data =
      arguments.text ? std::vector{TextToRoute(*arguments.text, stored, *tokenizer)}
                     : OpenData(reading, stored, arguments.packed);

  Device device(reading.device.NewBackend());
  device.allocator().ExpectVaryingSizes();
  const Runner runner(stored, device, reading.device,
                      MemoryBudget::Of(reading, std::max(reading.seq_len, stored.UsualLength())));
  Inform("device: {}; {}", device.backend().Description(), Name(runner.precision()));
  Json routes = {{"model", stored.Description()}, {"precision", Name(runner.precision())}};
  routes.update(SurveyRoutes(runner.model(), data, config, tokenizer.get(),
                             output == Output::kCapture ? arguments.out : ""));
  if (output == Output::kPage) {
    WriteFileAtomically(arguments.out, RoutesAsPage(routes, "Routes of " + stored.Description()));
  }
  // A data set's samples would push its loads off the screen.
  if (!arguments.json && routes["samples"].size() > 1) routes["samples"].clear();
  arguments.json ? PrintJson(routes) : Print(routes);
  return 0;
}

}  // namespace starmoe::cli
