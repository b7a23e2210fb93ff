#pragma once

// Each command is a struct of its arguments and a function that returns the exit status.
// options.cc fills the structs, so that only one file pays for compiling the argument parser.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace starmoe::cli {

inline constexpr int kBadInput = 2;  // The exit status when the user's input is at fault.

int ParseAndRun(int argc, char** argv);

struct RecipeArguments {
  std::string recipe;
  std::vector<std::string> overrides;
};

struct TrainArguments : RecipeArguments {
  std::optional<int64_t> ranks;
};

int RunTrain(const TrainArguments& arguments);

struct CheckArguments : TrainArguments {
  bool json = false;
  bool explain = false;
};

int RunCheck(const CheckArguments& arguments);

struct BenchArguments : RecipeArguments {
  int64_t steps = 20;
  double seconds = 0;
  int64_t warmup = 3;
  bool own_data = false;
  std::string weights_file;
  bool json = false;
};

int RunBench(const BenchArguments& arguments);

struct StudyArguments : RecipeArguments {
  std::optional<int64_t> cell;
  std::optional<int64_t> jobs;
  // The processes that run cells side by side get these: which GPU to take, and the study's hash.
  std::optional<int64_t> slot;
  std::optional<uint64_t> fingerprint;
  bool list = false;
  bool json = false;
};

int RunStudy(const StudyArguments& arguments);

struct PrepareArguments {
  std::vector<std::string> inputs;
  std::string tokenizer;
  std::string out;
  std::string text_field = "text";
  std::string encoding = "utf-8";
  bool no_end_of_text = false;
  bool overwrite = false;
  bool json = false;
};

int RunPrepare(const PrepareArguments& arguments);

// Options that mean what a recipe key means, as KEY=VALUE, so that the same code checks them.
using Settings = std::vector<std::string>;

struct ModelArguments {
  std::string model;
  std::vector<std::string> overrides;
  std::string replay;
};

struct GenerateArguments : ModelArguments {
  std::string prompt;
  std::string tokenizer;
  Settings device;
  Settings sampling;
  bool json = false;
};

int RunGenerate(const GenerateArguments& arguments);

struct EvalArguments : ModelArguments {
  std::vector<std::string> tasks;
  std::vector<std::string> data;
  std::string tokenizer;
  Settings settings;
  std::optional<int64_t> ranks;
  std::string folder = ".";
  std::vector<std::string> text_columns;
  std::vector<int64_t> severities;
  std::string examples;
  std::string predictions;
  bool json = false;
};

int RunEval(const EvalArguments& arguments);

// What the commands have in common that watch a model's routers on some data.
struct WatchArguments : ModelArguments {
  std::vector<std::string> data;
  std::string out;
  std::string task;
  std::string tokenizer;
  std::vector<std::string> text_columns;
  Settings reading;  // The options that are shared with eval, on how to read the data.
  Settings settings;
  bool json = false;
};

struct ProbeArguments : WatchArguments {
  std::string settings_file;
  int64_t top_k = 0;
  std::optional<int64_t> ranks;
  bool overwrite = false;
  bool prints = true;
};

int RunProbe(const ProbeArguments& arguments);

struct CensusArguments : ProbeArguments {
  std::vector<std::string> models;
};

int RunCensus(const CensusArguments& arguments);

struct RoutesArguments : WatchArguments {
  std::optional<std::string> text;
  bool packed = false;
  bool overwrite = false;
};

int RunRoutes(const RoutesArguments& arguments);

struct MergeArguments : WatchArguments {
  int64_t keep = 0;
};

int RunMerge(const MergeArguments& arguments);

struct PruneArguments : MergeArguments {
  std::string scores_file;
};

int RunPrune(const PruneArguments& arguments);

struct ReportArguments {
  std::vector<std::string> folders;
  std::string out;
  bool overwrite = false;
};

int RunReport(const ReportArguments& arguments);

struct ExportArguments {
  std::string model;
  std::string out;
  Settings settings;
  bool json = false;
};

int RunExport(const ExportArguments& arguments);

struct SelftestArguments : RecipeArguments {
  Settings device;
  std::optional<int64_t> ranks;
  std::string folder = ".";
  std::string router;
  std::string family;
  std::string only;
  bool quick = false;
  bool list = false;
  bool json = false;
};

int RunSelftest(const SelftestArguments& arguments);

}  // namespace starmoe::cli
