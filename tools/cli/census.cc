#include <absl/strings/str_replace.h>

#include <set>

#include "data/core/file_system.h"
#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/io/json_file.h"
#include "recipes/model/installation.h"
#include "recipes/probe/probe.h"
#include "recipes/probe/probe_files.h"
#include "recipes/report/census_tables.h"
#include "recipes/report/report.h"
#include "recipes/run/run_folder.h"
#include "tools/cli/json_output.h"
#include "tools/cli/watched_model.h"

namespace starmoe::cli {
namespace {

constexpr const char* kMethodFile = "method.json";

// A model's folder has the last part of its name, or all of it if that is not enough.
std::vector<Path> CensusFolders(const CensusArguments& arguments) {
  for (const bool whole : {false, true}) {
    std::vector<Path> folders;
    for (const std::string& model : arguments.models) {
      const Path name = (std::filesystem::absolute(model) / "").lexically_normal().parent_path();
      folders.push_back(Path(arguments.out) / (whole ? absl::StrReplaceAll(model, {{"/", "--"}})
                                                     : name.filename().string()));
    }
    if (std::set(folders.begin(), folders.end()).size() == folders.size()) return folders;
  }
  Reject("a model is named twice");
}

// All that decides the results, beside the models.
std::string MethodOf(const CensusArguments& arguments) {
  Settings reading = arguments.reading;
  std::erase_if(reading, [](const std::string& key) {
    return key.starts_with("memory_gib=") || key.starts_with("device=");
  });
  const Json method = {{"data", arguments.data},
                       {"reading", reading},
                       {"tokenizer", arguments.tokenizer},
                       {"task", arguments.task},
                       {"settings", ToString(Fields::Write(ProbeConfigOf(arguments)))}};
  return method.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

// A model or data that has been deleted since does not count.
void RejectInputsNewerThan(const Path& result, const std::string& model,
                           const std::vector<std::string>& data) {
  std::vector<std::string> patterns = data;
  if (std::filesystem::exists(model)) patterns.push_back(StoredModel(model).folder() / "*");
  for (const std::string& pattern : patterns) {
    for (const Path& file : Glob(pattern)) {
      if (StampOf(file).modified <= StampOf(result).modified) continue;
      Reject("{} has changed since {} was written; delete that, or choose another --out",
             file.string(), result.string());
    }
  }
}

// Fails where the probe would, so that the last model's fault does not wait for all the others.
void CheckCanProbe(const CensusArguments& arguments, const std::string& model) {
  const StoredModel stored(model, DownloadWeights::kNo);
  const EvaluationConfig reading = ReadingOf(arguments, stored);
  ProbeConfigOf(arguments).Settled(ProbedShapeOf(stored.config(), reading.seq_len));
  stored.ChosenTokenizer(reading.tokenizer);
  stored.CheckWeights();
}

}  // namespace

// Models that an earlier command finished are kept, if it measured them in the same way.
int RunCensus(const CensusArguments& arguments) {
  namespace fs = std::filesystem;
  const std::vector<Path> folders = CensusFolders(arguments);
  const Path out = arguments.out;
  const std::string method = MethodOf(arguments);
  for (size_t i = 0; i < folders.size(); ++i) {
    const Path done = folders[i] / kProbesFile, how = folders[i] / kMethodFile;
    if (!fs::exists(done)) {
      CheckCanProbe(arguments, arguments.models[i]);
    } else if (!fs::exists(how) || ReadFile(how) != method ||
               ReadJsonObject(done).value("model", "") != arguments.models[i]) {
      Reject("{} is of another model, or other data or settings; choose another --out",
             done.string());
    } else {
      RejectInputsNewerThan(done, arguments.models[i], arguments.data);
    }
  }
  if (fs::exists(out / kReportFile) && !IsReport(out / kReportFile))
    Reject("{} is another file; choose another --out", (out / kReportFile).string());

  report::NamedProbes results;
  for (size_t i = 0; i < folders.size(); ++i) {
    if (!fs::exists(folders[i] / kProbesFile)) {
      Inform("model {} of {}: {}", i + 1, folders.size(), arguments.models[i]);
      ProbeArguments one = arguments;
      one.model = arguments.models[i];
      one.out = folders[i];
      one.prints = false;
      for (std::string& name : one.data) name = WithBundledText(name);
      CreateFolder(folders[i]);
      WriteFileAtomically(folders[i] / kMethodFile, method);
      RunProbe(one);
    }
    results.emplace_back(folders[i].filename(), Json::parse(ReadFile(folders[i] / kProbesFile)));
  }
  WriteFileAtomically(out / kReportFile, ReportOf(folders));
  Inform("wrote {}", (out / kReportFile).string());
  if (arguments.json) {
    Json models = Json::array();
    for (const auto& [name, probes] : results) models.push_back(probes);
    PrintJson({{"models", models}});
  } else {
    fmt::print("{}\n{}", Markdown(report::OverlapCensus(results)),
               Markdown(report::InteractionCensus(results)));
  }
  return 0;
}

}  // namespace starmoe::cli
