#include "recipes/probe/probe.h"

#include <algorithm>

#include "data/core/file_system.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/comm/team.h"
#include "recipes/probe/probe_files.h"
#include "recipes/recipe/layout.h"
#include "recipes/report/probe_summary.h"
#include "recipes/report/report.h"
#include "recipes/run/run_folder.h"
#include "recipes/runner/evaluation.h"
#include "tools/cli/json_output.h"
#include "tools/cli/ranks.h"
#include "tools/cli/settings.h"
#include "tools/cli/watched_model.h"

namespace starmoe::cli {
namespace {

namespace fs = std::filesystem;
using geometry::ProbeConfig;

// Runs before the work, which may take long. Earlier results are replaced only when asked.
void CheckOut(const ProbeArguments& arguments) {
  const Path out = arguments.out;
  if (fs::exists(out) && !fs::is_directory(out)) Reject("--out: {} is not a folder", out.string());
  if (arguments.overwrite) return;
  for (const Path& file : {out / kProbesFile, out / kReportFile}) {
    if (!fs::exists(file) || (file.filename() == kReportFile && IsReport(file))) continue;
    Reject("{} exists; choose another --out, or add --overwrite", file.string());
  }
}

ProbeProgress Announce(const ProbeConfig& config, int64_t sources) {
  Inform("probing {} sources: up to {} tokens for each layer, and subspaces of rank {}", sources,
         config.tokens, config.basis_rank);
  return [](int64_t layer) { WriteStatus(fmt::format("layer {}", layer)); };
}

void Deliver(const ProbeArguments& arguments, const ProbeResult& found) {
  ProbeResult result = {{"model", arguments.model}};
  if (!arguments.data.empty()) result["data"] = arguments.data;
  if (!arguments.overrides.empty()) result["overrides"] = arguments.overrides;
  if (!arguments.replay.empty()) result["replay"] = arguments.replay;
  result.update(found);
  const Path out = arguments.out;
  WriteFileAtomically(out / kProbesFile,
                      result.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
  if (arguments.prints)
    arguments.json ? PrintJson(result) : fmt::print("{}", report::ProbeSummary(result));
  if (arguments.overwrite) fs::remove(out / kReportFile);
  WriteOwnReport(out);
}

int ProbeCaptured(const ProbeArguments& arguments, ProbeConfig config) {
  if (!arguments.data.empty() || ReadSettings<ProbeConfig>(arguments.settings).sources != 0) {
    Reject("a capture has its own sources, so it takes neither --data nor --sources");
  }
  if (!arguments.overrides.empty())
    Reject("a capture has no keys to change: {}", arguments.overrides[0]);
  if (!arguments.replay.empty()) Reject("--replay is for a model; a capture has its own routes");
  const CaptureFile capture(arguments.model, arguments.top_k);
  config = config.Settled(capture.shape());
  CheckOut(arguments);
  CreateFolder(arguments.out);
  Deliver(arguments, ProbeCapture(capture, config, Announce(config, capture.sources())));
  return 0;
}

}  // namespace

int RunProbe(const ProbeArguments& arguments) {
  ProbeConfig config = ProbeConfigOf(arguments);
  const Launch launch = TakeRank(arguments.ranks);
  if (CaptureFile::IsOne(arguments.model))
    return launch.rank == 0 ? ProbeCaptured(arguments, config) : 0;

  const StoredModel stored = OpenModel(arguments);
  const EvaluationConfig reading = ReadingOf(arguments, stored);
  if (arguments.data.empty()) Reject("--data must name what to run {} on", stored.name());
  if (arguments.top_k != 0) Reject("--top-k is for a capture; a model takes model.moe.top_k=N");
  config = config.Settled(ProbedShapeOf(stored.config(), reading.seq_len));
  // The default is one rank for each share of the experts, as further ranks would only wait.
  const auto asked =
      launch.ranks > 1 ? arguments.ranks : arguments.ranks.value_or(reading.expert_ranks);
  const int64_t to_start = RanksToStart(launch, asked, reading.device);
  const Mesh mesh{launch.rank, std::max(launch.ranks, to_start), reading.expert_ranks};
  CheckEvaluation(reading, stored, mesh);
  if (mesh.leads()) CheckOut(arguments);
  if (to_start > 1) return RunLocalRanks(to_start, OwnArguments());

  const SourceBudget budget{config.sources, config.tokens};
  const Samples samples = TaskChoice::Of(stored)->OpenProbeInputs(reading, stored, budget);
  if (mesh.leads()) CreateFolder(arguments.out);
  Device device(reading.device.NewBackend(launch.local_rank));
  device.allocator().ExpectVaryingSizes();
  ConfigNode settings = Fields::Write(config);
  Merge(settings, Nest("model", Fields::Write(stored.config())));
  const Team team{mesh, Path(arguments.out) / ".ranks", settings,
                  Seconds(ParallelConfig().timeout_seconds)};
  return team.Run(device, [&](const Team::Context&) {
    device.communicator().SuspendTimeout(true);  // Downloading may take hours.
    const Runner runner(
        stored, device, reading.device,
        MemoryBudget::Of(reading, reading.seq_len, ProbeBytes(stored.config(), config)));
    Inform("device: {}; {}", device.backend().Description(), Name(runner.precision()));
    const Sources sources = DrawSources(runner.model(), samples, budget);
    ProbeResult result =
        ProbeModel(runner.model(), sources, config, Announce(config, sources.count()));
    result["seq_len"] = reading.seq_len;
    if (mesh.leads()) Deliver(arguments, result);
    return 0;
  });
}

}  // namespace starmoe::cli
