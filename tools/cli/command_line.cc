#include "tools/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <memory>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/base/terminal.h"
#include "engine/comm/launch.h"
#include "engine/config/scalars.h"
#include "recipes/model/installation.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "starmoe " + Version());
    app_.require_subcommand(0, 1);
    AddTrain();
    AddCheck();
    AddStudy();
    AddPrepare();
    AddGenerate();
    AddEval();
    AddProbe();
    AddReport();
    AddExport();
    AddBench();
    AddSelftest();
  }

  int Run(int argc, char** argv) {
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
    if (argc > 1 && argv[1][0] != '-' && std::ranges::count(names, argv[1]) == 0) {
      Reject("there is no command '{}'; {}", argv[1], Suggest(argv[1], names));
    }
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadInput;
    }
    if (command_) return command_();
    WriteMessage(app_.help());
    return kBadInput;
  }

 private:
  template <typename Arguments>
  std::pair<CLI::App*, Arguments*> Add(const char* name, int (*run)(const Arguments&),
                                       const char* description, const char* example) {
    auto arguments = std::make_shared<Arguments>();
    CLI::App* command = app_.add_subcommand(name, description);
    command->footer(fmt::format("Example:\n  starmoe {} {}", name, example));
    command->callback([=, this] { command_ = [=] { return run(*arguments); }; });
    return {command, arguments.get()};
  }

  template <typename T>
  static void AddRequired(CLI::App* command, const char* name, T* value, const std::string& help) {
    command->add_option(name, *value, help)->required();
  }

  // Overrides are taken as they come, so that --optimizer.lr=1e-3 works too and the last wins.
  static void AddRecipe(CLI::App* command, RecipeArguments* arguments,
                        const char* kind = "recipe") {
    AddRequired(
        command, kind, &arguments->recipe,
        fmt::format("A YAML file or a bundled {}. Any KEY=VALUE after it overrides a key.", kind));
    command->allow_extras()->parse_complete_callback(
        [=] { arguments->overrides = command->remaining(); });
  }

  static std::string FlagOf(const std::string& key) {
    std::string flag = "--" + key;
    std::ranges::replace(flag, '_', '-');
    return flag;
  }

  static void AddSetting(CLI::App* command, Settings* settings, const std::string& key,
                         const char* help, const char* type = "TEXT") {
    command
        ->add_option_function<std::string>(
            FlagOf(key), [=](const std::string& value) { settings->push_back(key + "=" + value); },
            help)
        ->type_name(type);
  }

  static void AddInteger(CLI::App* command, Settings* settings, const std::string& key,
                         const char* help) {
    AddSetting(command, settings, key, help, "INT");
  }

  static void AddReal(CLI::App* command, Settings* settings, const std::string& key,
                      const char* help) {
    AddSetting(command, settings, key, help, "FLOAT");
  }

  static void AddList(CLI::App* command, Settings* settings, const std::string& key,
                      const char* help) {
    command
        ->add_option_function<std::string>(
            FlagOf(key),
            [=](const std::string& values) {
              settings->push_back(fmt::format("{}=[{}]", key, values));
            },
            help)
        ->type_name("A,B,...");
  }

  template <typename T>
  static CLI::Option* AddCommaSeparated(CLI::App* command, const char* flag, std::vector<T>* values,
                                        const char* help) {
    return command->add_option(flag, *values, help)->delimiter(',')->allow_extra_args(false);
  }

  static void AddTableColumns(CLI::App* command, std::vector<std::string>* texts,
                              Settings* settings) {
    AddCommaSeparated(command, "--text-columns", texts,
                      "The table's text columns. Default: as in training.");
    AddSetting(command, settings, "label_column",
               "The table's label column. Default: as in training.");
  }

  static void AddTextOptions(CLI::App* command, Settings* settings) {
    AddSetting(command, settings, "text_field", "The field or column with the text (text).");
    AddSetting(command, settings, "encoding", "The files' encoding, such as cp1252 (utf-8).");
  }

  static void AddSwitch(CLI::App* command, Settings* settings, const std::string& key,
                        const char* help) {
    command->add_flag_callback(FlagOf(key), [=] { settings->push_back(key + "=true"); }, help);
  }

  static void AddDevice(CLI::App* command, Settings* settings) {
    AddSetting(command, settings, "device", "The device: auto, cpu or cuda.");
    AddSetting(command, settings, "precision", "The precision: auto, fp32 or bf16.");
  }

  static void AddModel(CLI::App* command, std::string* model) {
    AddRequired(command, "model", model,
                "A run folder, checkpoint, Hugging Face folder or hub name.");
  }

  static void AddTokenizer(CLI::App* command, std::string* tokenizer) {
    command->add_option("--tokenizer", *tokenizer, "The tokenizer. Default: the model's own.");
  }

  static void AddJson(CLI::App* command, bool* json) {
    command->add_flag("--json", *json, "Print one JSON object.");
  }

  static void AddRanks(CLI::App* command, std::optional<int64_t>* ranks,
                       const char* help = "Processes to start here. Default: one for each GPU.") {
    command->add_option("--ranks", *ranks, help)->check(CLI::Range(int64_t{1}, kMostRanks));
  }

  void AddTrain() {
    const auto [command, arguments] =
        Add("train", RunTrain, "Train, or continue from the last checkpoint.",
            "quickstart out=runs/linear model.moe.router.type=linear");
    AddRecipe(command, arguments);
    AddRanks(command, &arguments->ranks);
  }

  void AddCheck() {
    const auto [command, arguments] =
        Add("check", RunCheck, "Validate a recipe; print it resolved, with its size and cost.",
            "star_182m device=cuda train.micro_batch_size=64");
    AddRecipe(command, arguments);
    AddRanks(command, &arguments->ranks, "Ranks to predict for. Default: parallel.expert_ranks.");
    command->add_flag("--explain", arguments->explain, "Say what each key means.");
    AddJson(command, &arguments->json);
  }

  void AddStudy() {
    const auto [command, arguments] =
        Add("study", RunStudy, "Run or continue every arm and seed, then compare them.",
            "gha_rate seeds=[0,1] train.steps=200");
    AddRecipe(command, arguments, "study");
    command->add_option("--cell", arguments->cell, "Run only this cell, as one job of an array.");
    command->add_flag("--list", arguments->list, "Check the study and list its cells.");
    AddJson(command, &arguments->json);
  }

  void AddPrepare() {
    const auto [command, arguments] =
        Add("prepare", RunPrepare, "Tokenize text into Megatron .bin and .idx files.",
            "'corpus/*.jsonl.gz' --tokenizer tokenizer.model --out data/corpus");
    AddRequired(command, "inputs", &arguments->inputs,
                "Text, JSON, CSV, TSV or Parquet files, or globs.");
    AddRequired(command, "--tokenizer", &arguments->tokenizer,
                "The tokenizer's file, folder or hub name.");
    AddRequired(command, "--out", &arguments->out, "The prefix of the two files.");
    command->add_option("--text-field", arguments->text_field, "The field or column with the text.")
        ->capture_default_str();
    command->add_option("--encoding", arguments->encoding, "The files' encoding, such as cp1252.")
        ->capture_default_str();
    command->add_flag("--no-eod", arguments->no_end_of_text, "Add no end-of-text tokens.");
    command->add_flag("--overwrite", arguments->overwrite, "Replace the files if they exist.");
    AddJson(command, &arguments->json);
  }

  void AddGenerate() {
    const auto [command, arguments] = Add("generate", RunGenerate, "Sample text from a model.",
                                          "runs/quickstart --prompt 'The secret of'");
    AddModel(command, &arguments->model);
    command->add_option("--prompt", arguments->prompt, "The text to continue.");
    AddTokenizer(command, &arguments->tokenizer);
    AddInteger(command, &arguments->sampling, "max_tokens", "The most tokens to add (100).");
    AddReal(command, &arguments->sampling, "temperature",
            "The sampling temperature; 0 takes the likeliest token (0.8).");
    AddInteger(command, &arguments->sampling, "top_k",
               "Sample among this many tokens; 0 for all (40).");
    AddInteger(command, &arguments->sampling, "seed", "The seed for sampling tokens (0).");
    AddDevice(command, &arguments->device);
    AddJson(command, &arguments->json);
  }

  void AddEval() {
    const auto [command, arguments] =
        Add("eval", RunEval, "Score a model on text, GLUE, images or corrupted images.",
            "runs/quickstart --task perplexity --data heldout.txt");
    AddModel(command, &arguments->model);
    AddCommaSeparated(command, "--task", &arguments->tasks,
                      "A language model takes perplexity; any of arc_easy, arc_challenge, boolq, "
                      "hellaswag, piqa, race and lambada_openai; or zero_shot for all seven. A "
                      "text classifier takes a GLUE task such as mrpc, or table for your own. ViT "
                      "takes imagenet (any class folders) or imagenet_c.")
        ->required();
    AddRequired(command, "--data", &arguments->data,
                "Text or shards; a task's file or folder; or a folder with one for each task.");
    AddTokenizer(command, &arguments->tokenizer);
    Settings* settings = &arguments->settings;
    AddInteger(command, settings, "limit", "Score only this many examples of each task.");
    AddInteger(command, settings, "seq_len", "The context length. Default: the model's.");
    AddTextOptions(command, settings);
    AddInteger(command, settings, "batch_tokens", "Tokens in a language model's pass (2048).");
    AddInteger(command, settings, "batch_size", "Examples in a classifier's pass (32).");
    AddSetting(command, settings, "split",
               "The GLUE split to score: train, dev (the default) or test.");
    AddTableColumns(command, &arguments->text_columns, settings);
    command->add_option("--predictions", arguments->predictions,
                        "Write the predictions to this file; a GLUE task's are ready to submit.");
    AddSetting(command, settings, "classes", "A file with a class for each output of the head.");
    AddCommaSeparated(command, "--severities", &arguments->severities,
                      "The ImageNet-C severities to score. Default: all that are there.");
    AddSwitch(command, settings, "skip_broken", "Leave out broken images, and count them.");
    AddSwitch(command, settings, "adapt", "Score again while STAR's basis follows the test data.");
    AddReal(command, settings, "adapt_rate", "The step size of --adapt (0.002).");
    AddInteger(command, settings, "adapt_seed",
               "The seed that orders the test data for --adapt (0).");
    AddSwitch(command, settings, "adapt_carry",
              "Carry the adapted basis from each test set to the next.");
    AddDevice(command, settings);
    AddRanks(command, &arguments->ranks);
    AddInteger(command, settings, "expert_ranks", "Ranks that share one set of experts (1).");
    command->add_option("--folder", arguments->folder,
                        "The rendezvous folder, which all ranks must see (.).");
    command->add_option("--examples", arguments->examples,
                        "Write each example's scores to this file.");
    AddJson(command, &arguments->json);
  }

  void AddProbe() {
    const auto [command, arguments] =
        Add("probe", RunProbe, "Measure the geometry of a model's routing.",
            "runs/quickstart --data heldout.jsonl --out probes/quickstart");
    AddRequired(command, "model", &arguments->model,
                "A run folder, checkpoint, Hugging Face folder or hub name; or a .safetensors "
                "file of captured router inputs.");
    command->add_option("--data", arguments->data,
                        "Documents or shards; a GLUE task's folder or a table; or class folders.");
    AddRequired(command, "--out", &arguments->out, "The folder for probes.json and report.html.");
    command->add_flag("--overwrite", arguments->overwrite, "Replace those files if they exist.");
    command->add_option("--settings", arguments->settings_file,
                        "A YAML file of the settings below, or `census` for the paper's.");
    Settings* settings = &arguments->settings;
    AddList(command, settings, "measures",
            "The probes to run: any of essi, output_essi, coherence, factorial and frozen_route "
            "(all).");
    AddList(command, settings, "layers",
            "The layers to probe, from 0. Default: all of up to four, and otherwise three.");
    AddInteger(command, settings, "tokens", "The router inputs to keep for each layer.");
    AddInteger(command, settings, "sources",
               "The documents or examples to draw tokens from. Default: as many as it takes.");
    AddInteger(command, settings, "measured_tokens",
               "The tokens that coherence and the factorial are measured on.");
    AddInteger(command, settings, "basis_rank",
               "The rank of each expert's subspace (a 16th of the width).");
    AddInteger(command, settings, "support",
               "The fewest tokens to fit an expert on (16 times the basis rank).");
    AddInteger(command, settings, "neighbours",
               "The tokens in a local subspace (twice the basis rank).");
    AddInteger(command, settings, "anchors", "Local subspaces for each expert (32).");
    AddInteger(command, settings, "controls", "Load-matched alternatives for each token (5).");
    AddInteger(command, settings, "draws", "The number of bootstrap resamples (1000).");
    AddInteger(command, settings, "seed", "The seed for all that the probes sample (0).");
    command
        ->add_option("--top-k", arguments->top_k,
                     "The experts per token, if a capture has no routes.")
        ->check(CLI::PositiveNumber);
    Settings* reading = &arguments->reading;
    AddInteger(command, reading, "seq_len",
               "Cut documents to this many tokens. Default: the model's context, up to 1024.");
    AddTokenizer(command, &arguments->tokenizer);
    AddTextOptions(command, reading);
    command->add_option(
        "--task", arguments->task,
        "The task of a text classifier: a GLUE task, or table. Default: as in training.");
    AddTableColumns(command, &arguments->text_columns, reading);
    AddSetting(command, reading, "classes", "A file with a class for each output of the head.");
    AddDevice(command, reading);
    AddRanks(command, &arguments->ranks, "Processes to start here. Default: --expert-ranks.");
    AddInteger(command, reading, "expert_ranks", "Ranks that share one set of experts (1).");
    AddJson(command, &arguments->json);
  }

  void AddReport() {
    const auto [command, arguments] =
        Add("report", RunReport, "Write one HTML page of runs, studies and probes.",
            "runs/quickstart runs/linear --out report.html");
    AddRequired(command, "folders", &arguments->folders,
                "Folders of runs, of studies, or from probe --out.");
    AddRequired(command, "--out", &arguments->out, "The file to write.");
    command->add_flag("--overwrite", arguments->overwrite,
                      "Replace the file even if it is not a report.");
  }

  void AddExport() {
    const auto [command, arguments] =
        Add("export", RunExport, "Write a folder that transformers loads.",
            "runs/quickstart --out quickstart-hf");
    AddModel(command, &arguments->model);
    AddRequired(command, "--out", &arguments->out, "A new or empty folder.");
    Settings* settings = &arguments->settings;
    AddSetting(command, settings, "tokenizer",
               "The tokenizer to export, or `none`. Default: the model's own.");
    AddSetting(command, settings, "precision",
               "The precision of the exported weights: fp32 (the default) or bf16.");
    AddInteger(command, settings, "context",
               "The value of max_position_embeddings. Default: the model's.");
    AddReal(command, settings, "shard_gb", "The most gigabytes in one file of weights (5).");
    AddJson(command, &arguments->json);
  }

  void AddBench() {
    const auto [command, arguments] =
        Add("bench", RunBench, "Time whole training steps, and each op in them.",
            "bench_fine model.moe.router.type=star --steps 10");
    command->add_option(
        "recipe", arguments->recipe,
        "A YAML file or a bundled recipe (bench_small). Any KEY=VALUE overrides a key.");
    command->allow_extras()->parse_complete_callback([command, arguments] {
      arguments->overrides = command->remaining();
      std::string& recipe = arguments->recipe;
      if (recipe.find('=') != std::string::npos && !std::filesystem::exists(recipe)) {
        arguments->overrides.insert(arguments->overrides.begin(), std::exchange(recipe, ""));
      }
      if (recipe.empty()) recipe = "bench_small";
    });
    const CLI::Range some(int64_t{1}, int64_t{1'000'000});
    command->add_option("--steps", arguments->steps, "Steps to time.")
        ->check(some)
        ->capture_default_str();
    command
        ->add_option("--seconds", arguments->seconds,
                     "Time more steps until they have taken this many seconds.")
        ->check(CLI::Range(0.0, 86'400.0));
    command->add_option("--warmup", arguments->warmup, "Steps to take before the timed ones.")
        ->check(some)
        ->capture_default_str();
    command->add_flag("--own-data", arguments->own_data,
                      "Read the recipe's data, in place of random samples.");
    command->add_option(
        "--save-weights", arguments->weights_file,
        "Write the initial weights to this new safetensors file, for a peer to start from.");
    AddJson(command, &arguments->json);
  }

  void AddSelftest() {
    const auto [command, arguments] =
        Add("selftest", RunSelftest,
            "Check kernels, collectives and a whole step's gradients against the reference.",
            "--device cuda cuda.graphs=true");
    command->add_option(
        "--recipe", arguments->recipe,
        "Check only the gradients of this recipe's model. Any KEY=VALUE overrides a key.");
    command->allow_extras()->parse_complete_callback(
        [command, arguments] { arguments->overrides = command->remaining(); });
    AddSetting(command, &arguments->device, "device", "The device: auto, cpu or cuda.");
    AddRanks(command, &arguments->ranks);
    command->add_option("--folder", arguments->folder,
                        "The rendezvous folder, which all ranks must see (.).");
    command->add_option("--family", arguments->family,
                        "Run one family of cases, such as gradients.");
    command->add_option("--only", arguments->only, "Run the cases with this in their name.");
    command->add_flag("--quick", arguments->quick, "Leave out the large cases.");
    command->add_flag("--list", arguments->list, "List the cases and their families; run none.");
    AddJson(command, &arguments->json);
  }

  CLI::App app_{"Trains Mixture-of-Experts transformers and studies their routers.", "starmoe"};
  std::function<int()> command_;
};

// While it exists, all that commands and callbacks print passes through a result stream.
class GuardedStandardOutput {
 public:
  GuardedStandardOutput() : plain_(std::exchange(stdout, stream_.get())) { std::fflush(plain_); }
  ~GuardedStandardOutput() { stdout = plain_; }
  GuardedStandardOutput(const GuardedStandardOutput&) = delete;
  GuardedStandardOutput& operator=(const GuardedStandardOutput&) = delete;

 private:
  Stream stream_ = OpenResultStream(STDOUT_FILENO);
  std::FILE* plain_;
};

int Complain(const char* message, int status) {
  WriteError(message);
  return status;
}

}  // namespace
}  // namespace starmoe::cli

int starmoe::RunCommandLine(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // `starmoe train ... | head` must not end the run.
  try {
    const cli::GuardedStandardOutput guarded;
    const int status = cli::CommandLine().Run(argc, argv);
    if (std::fflush(stdout) != 0) FailOnFile("write", "standard output");
    return status;
  } catch (const Error& error) {
    return cli::Complain(error.what(), error.exit_status());
  } catch (const std::bad_alloc&) {
    return cli::Complain("out of memory", cli::kBadInput);
  } catch (const std::exception& error) {
    return cli::Complain(error.what(), cli::kFailure);
  }
}
