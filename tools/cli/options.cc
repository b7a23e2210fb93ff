#include <CLI/CLI.hpp>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/message.h"
#include "engine/comm/launch.h"
#include "engine/config/scalars.h"
#include "recipes/model/installation.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {
namespace {

constexpr const char* kModelHelp = "A run folder, checkpoint, Hugging Face folder or hub name.";
constexpr const char* kTokenizerHelp = "The tokenizer. Default: the model's own.";
constexpr const char* kDeviceHelp = "The device: auto, cpu or cuda.";
constexpr const char* kClassesHelp = "A file with a class for each output of the head.";
constexpr const char* kExpertRanksHelp = "Ranks that share one set of experts (1).";
constexpr const char* kCutHelp =
    "Cut documents to this many tokens. Default: the model's context, up to 1024.";
constexpr const char* kFolderHelp = "The rendezvous folder, which all ranks must see (.).";

// Declares options that stand for the keys of a config. Each adds its KEY=VALUE to `settings`.
struct SettingOptions {
  CLI::App& command;
  Settings& settings;

  static std::string FlagOf(const std::string& key) {
    return "--" + absl::StrReplaceAll(key, {{"_", "-"}});
  }

  void Add(const std::string& key, const char* help, const char* type, bool is_list = false) const {
    const auto set = [key, is_list, &all = settings](const std::string& value) {
      all.push_back(key + "=" + (is_list ? "[" + value + "]" : value));
    };
    command.add_option_function<std::string>(FlagOf(key), set, help)->type_name(type);
  }

  void Text(const std::string& key, const char* help) const { Add(key, help, "TEXT"); }
  void Integer(const std::string& key, const char* help) const { Add(key, help, "INT"); }
  void Real(const std::string& key, const char* help) const { Add(key, help, "FLOAT"); }
  void List(const std::string& key, const char* help) const {
    Add(key, help, "A,B,...", /*is_list=*/true);
  }

  void Switch(const std::string& key, const char* help) const {
    const auto set = [key, &all = settings] { all.push_back(key + "=true"); };
    command.add_flag_callback(FlagOf(key), set, help);
  }

  void DeviceAndPrecision() const {
    Text("device", kDeviceHelp);
    Text("precision", "The precision: auto, fp32, bf16 or int16.");
  }

  void MemoryLimit() const {
    Real("memory_gib",
         "Keep the memory, or a GPU's, under this by loading layers in turn. Default: what is "
         "free.");
  }

  void TextFormat() const {
    Text("text_field", "The field or column with the text (text).");
    Text("encoding", "The files' encoding, such as cp1252 (utf-8).");
    Switch("no_start_token", "Leave an imported model's start token out of samples of text.");
  }
};

void AddRequired(CLI::App& command, const char* name, auto& value, const std::string& help) {
  command.add_option(name, value, help)->required();
}

// Overrides are taken as they come, so that --optimizer.lr=1e-3 works too and the last wins.
void AddOverrides(CLI::App& command, RecipeArguments& arguments) {
  command.allow_extras()->parse_complete_callback(
      [&] { arguments.overrides = command.remaining(); });
}

void AddRecipe(CLI::App& command, RecipeArguments& arguments, const char* kind = "recipe") {
  const std::string help =
      fmt::format("A YAML file or a bundled {}. Any KEY=VALUE after it overrides a key.", kind);
  AddRequired(command, kind, arguments.recipe, help);
  AddOverrides(command, arguments);
}

CLI::Option* AddCommaSeparated(CLI::App& command, const char* flag, auto& values,
                               const char* help) {
  return command.add_option(flag, values, help)->delimiter(',')->allow_extra_args(false);
}

void AddTableColumns(const SettingOptions& options, std::vector<std::string>& texts) {
  AddCommaSeparated(options.command, "--text-columns", texts,
                    "The table's text columns. Default: as in training.");
  options.Text("label_column", "The table's label column. Default: as in training.");
}

void AddRanks(CLI::App& command, std::optional<int64_t>& ranks,
              const char* help = "Processes to start here. Default: one for each GPU.") {
  command.add_option("--ranks", ranks, help)->check(CLI::Range(int64_t{1}, kMostRanks));
}

// --data takes every word after it, so the overrides among those are moved to their place.
void AddModel(CLI::App& command, ModelArguments& arguments, std::vector<std::string>* data,
              const char* help = kModelHelp) {
  AddRequired(command, "model", arguments.model, help);
  command.add_option("overrides", arguments.overrides,
                     "Changes to the model's keys, such as model.moe.top_k=1 or "
                     "model.moe.leave_out=[3,1:5].");
  if (data == nullptr) return;
  command.parse_complete_callback([data, &arguments] {
    const auto overrides = std::ranges::stable_partition(*data, [](const std::string& word) {
      std::error_code too_long;
      return !word.starts_with("model.") || !absl::StrContains(word, '=') ||
             std::filesystem::exists(word, too_long);
    });
    arguments.overrides.insert(arguments.overrides.end(), overrides.begin(), overrides.end());
    data->erase(overrides.begin(), overrides.end());
    if (data->empty() && !overrides.empty()) Reject("--data must name a file or folder");
    for (std::string& name : *data) name = WithBundledText(name);
  });
}

void AddReplay(CLI::App& command, ModelArguments& arguments) {
  command.add_option("--replay", arguments.replay,
                     "A capture by `routes`: tokens go to the experts that it has for them.");
}

void AddReading(CLI::App& command, WatchArguments& arguments, const char* length_help) {
  command.add_option("--data", arguments.data,
                     "Documents or shards; a GLUE task's folder or a table; or class folders.");
  const SettingOptions reading{command, arguments.reading};
  reading.Integer("seq_len", length_help);
  command.add_option("--tokenizer", arguments.tokenizer, kTokenizerHelp);
  reading.TextFormat();
  command.add_option(
      "--task", arguments.task,
      "The task of a text classifier: a GLUE task, or table. Default: as in training.");
  AddTableColumns(reading, arguments.text_columns);
  reading.Text("classes", kClassesHelp);
  reading.DeviceAndPrecision();
  reading.MemoryLimit();
}

void Declare(CLI::App& command, TrainArguments& arguments) {
  AddRecipe(command, arguments);
  AddRanks(command, arguments.ranks);
}

void Declare(CLI::App& command, CheckArguments& arguments) {
  AddRecipe(command, arguments);
  AddRanks(command, arguments.ranks, "Ranks to predict for. Default: parallel.expert_ranks.");
  command.add_flag("--explain", arguments.explain, "Say what each key means.");
}

void Declare(CLI::App& command, StudyArguments& arguments) {
  AddRecipe(command, arguments, "study");
  command.add_option("--cell", arguments.cell, "Run only this cell, as one job of an array.");
  command
      .add_option(
          "--jobs", arguments.jobs,
          "How many cells run side by side. Default: one on each core or GPU, as memory allows.")
      ->check(CLI::Range(1, 4096));
  command.add_option("--slot", arguments.slot)->group("");
  command.add_option("--fingerprint", arguments.fingerprint)->group("");
  command.add_flag("--list", arguments.list, "Check the study and list its cells.");
}

void Declare(CLI::App& command, PrepareArguments& arguments) {
  AddRequired(command, "inputs", arguments.inputs,
              "Text, JSON, CSV, TSV or Parquet files, or globs.");
  AddRequired(command, "--tokenizer", arguments.tokenizer,
              "The tokenizer's file, folder or hub name.");
  AddRequired(command, "--out", arguments.out, "The prefix of the two files.");
  command.add_option("--text-field", arguments.text_field, "The field or column with the text.")
      ->capture_default_str();
  command.add_option("--encoding", arguments.encoding, "The files' encoding, such as cp1252.")
      ->capture_default_str();
  command.add_flag("--no-eod", arguments.no_end_of_text, "Add no end-of-text tokens.");
  command.add_flag("--overwrite", arguments.overwrite, "Replace the files if they exist.");
}

void Declare(CLI::App& command, GenerateArguments& arguments) {
  AddModel(command, arguments, nullptr);
  AddReplay(command, arguments);
  command.add_option("--prompt", arguments.prompt, "The text to continue.");
  command.add_option("--tokenizer", arguments.tokenizer, kTokenizerHelp);
  const SettingOptions sampling{command, arguments.sampling};
  sampling.Integer("max_tokens", "The most tokens to add (100).");
  sampling.Real("temperature", "The sampling temperature; 0 takes the likeliest token (0.8).");
  sampling.Integer("top_k", "Sample among this many tokens; 0 for all (40).");
  sampling.Integer("seed", "The seed for sampling tokens (0).");
  SettingOptions{command, arguments.device}.DeviceAndPrecision();
}

void Declare(CLI::App& command, EvalArguments& arguments) {
  AddModel(command, arguments, &arguments.data);
  AddReplay(command, arguments);
  AddCommaSeparated(command, "--task", arguments.tasks,
                    "A language model takes perplexity; any of arc_easy, arc_challenge, boolq, "
                    "hellaswag, piqa, race and lambada_openai; or zero_shot for all seven. A "
                    "text classifier takes a GLUE task such as mrpc, or table for your own. ViT "
                    "takes imagenet (any class folders) or imagenet_c.")
      ->required();
  AddRequired(command, "--data", arguments.data,
              "Text or shards; a task's file or folder; or a folder with one for each task.");
  command.add_option("--tokenizer", arguments.tokenizer, kTokenizerHelp);
  const SettingOptions settings{command, arguments.settings};
  settings.Integer("limit", "Score only this many examples of each task.");
  settings.Integer("seq_len", "The context length. Default: the model's.");
  settings.TextFormat();
  settings.Integer("batch_tokens", "Tokens in a language model's pass (2048).");
  settings.Integer("batch_size", "Examples in a classifier's pass (32).");
  settings.Text("split", "The GLUE split to score: train, dev (the default) or test.");
  AddTableColumns(settings, arguments.text_columns);
  command.add_option("--predictions", arguments.predictions,
                     "Write the predictions to this file; a GLUE task's are ready to submit.");
  settings.Text("classes", kClassesHelp);
  AddCommaSeparated(command, "--severities", arguments.severities,
                    "The ImageNet-C severities to score. Default: all that are there.");
  settings.Switch("skip_broken", "Leave out broken images, and count them.");
  settings.Switch("adapt", "Score again while STAR's basis follows the test data.");
  settings.Real("adapt_rate", "The step size of --adapt (0.002).");
  settings.Integer("adapt_seed", "The seed that orders the test data for --adapt (0).");
  settings.Switch("adapt_carry", "Carry the adapted basis from each test set to the next.");
  settings.DeviceAndPrecision();
  settings.MemoryLimit();
  AddRanks(command, arguments.ranks);
  settings.Integer("expert_ranks", kExpertRanksHelp);
  command.add_option("--folder", arguments.folder, kFolderHelp);
  command.add_option("--examples", arguments.examples, "Write each example's scores to this file.");
}

void AddProbeSettings(CLI::App& command, ProbeArguments& arguments) {
  const SettingOptions settings{command, arguments.settings};
  settings.List(
      "measures",
      "The probes to run: any of essi, output_essi, coherence, factorial, frozen_route and "
      "redundancy (all but the last).");
  settings.List("layers",
                "The layers to probe, from 0. Default: all of up to four, and otherwise three.");
  settings.Integer("tokens", "The router inputs to keep for each layer.");
  settings.Integer("sources",
                   "The documents or examples to draw tokens from. Default: as many as it takes.");
  settings.Integer("measured_tokens",
                   "The tokens that coherence and the factorial are measured on.");
  settings.Integer("basis_rank", "The rank of each expert's subspace (a 16th of the width).");
  settings.Integer("support", "The fewest tokens to fit an expert on (16 times the basis rank).");
  settings.Integer("neighbours", "The tokens in a local subspace (twice the basis rank).");
  settings.Integer("anchors", "Local subspaces for each expert (32).");
  settings.Integer("controls", "Load-matched alternatives for each token (5).");
  settings.Integer("draws", "The number of bootstrap resamples (1000).");
  settings.Integer("seed", "The seed for the probes' sampling (0).");
}

void Declare(CLI::App& command, CensusArguments& arguments) {
  AddRequired(command, "models", arguments.models,
              "Run folders, checkpoints, Hugging Face folders or hub names.");
  AddReading(command, arguments, kCutHelp);
  command.get_option("--data")->required();
  AddRequired(command, "--out", arguments.out,
              "The folder for report.html, and for each model's probes.");
  command
      .add_option("--settings", arguments.settings_file = "census",
                  "A YAML file of the settings below, whose own defaults are probe's.")
      ->capture_default_str();
  AddProbeSettings(command, arguments);
}

void Declare(CLI::App& command, ProbeArguments& arguments) {
  AddModel(command, arguments, &arguments.data,
           "A run folder, checkpoint, Hugging Face folder or hub name; or a .safetensors "
           "file of captured router inputs.");
  AddReading(command, arguments, kCutHelp);
  AddRequired(command, "--out", arguments.out, "The folder for probes.json and report.html.");
  command.add_flag("--overwrite", arguments.overwrite, "Replace those files if they exist.");
  command.add_option("--settings", arguments.settings_file,
                     "A YAML file of the settings below, or `census` for the paper's.");
  AddProbeSettings(command, arguments);
  AddReplay(command, arguments);
  command
      .add_option("--top-k", arguments.top_k, "The experts per token, if a capture has no routes.")
      ->check(CLI::PositiveNumber);
  AddRanks(command, arguments.ranks, "Processes to start here. Default: --expert-ranks.");
  SettingOptions{command, arguments.reading}.Integer("expert_ranks", kExpertRanksHelp);
}

void Declare(CLI::App& command, RoutesArguments& arguments) {
  AddModel(command, arguments, &arguments.data);
  command.add_option("--text", arguments.text, "One text to route, in place of --data.");
  AddReading(command, arguments, kCutHelp);
  command.add_flag("--packed", arguments.packed,
                   "Read the samples that eval scores, in which documents lie end to end.");
  AddReplay(command, arguments);
  command.add_option("--out", arguments.out,
                     "Also write a page (.html) or a capture (.safetensors).");
  command.add_flag("--overwrite", arguments.overwrite, "Replace that file if it exists.");
  SettingOptions{command, arguments.reading}.Integer("limit",
                                                     "Route only this many samples of each input.");
  const SettingOptions settings{command, arguments.settings};
  settings.List("layers", "The layers to show and to capture, from 0. Default: all.");
  settings.Integer("show",
                   "How many samples of each input a page or --json has token by token (3).");
}

void Declare(CLI::App& command, MergeArguments& arguments) {
  AddModel(command, arguments, &arguments.data);
  command.add_option("--keep", arguments.keep, "The experts that each layer is left with.")
      ->required()
      ->check(CLI::PositiveNumber);
  AddRequired(command, "--out", arguments.out, "A new or empty folder.");
  AddReading(command, arguments, "The length of a sample. Default: as in eval.");
  SettingOptions{command, arguments.reading}.Integer("limit", "Read only this many samples.");
}

void Declare(CLI::App& command, PruneArguments& arguments) {
  Declare(command, static_cast<MergeArguments&>(arguments));
  const SettingOptions settings{command, arguments.settings};
  settings.Text("score",
                "What an expert is worth: frequency, gate_mass, activation_norm, reap (the "
                "default), overlap, damage or random.");
  settings.Integer("seed",
                   "The seed of the random score, and of the tokens that overlap keeps (0).");
  command.add_option(
      "--scores", arguments.scores_file,
      "A model that was pruned from this one, or its scores.json, so that none is measured.");
}

void Declare(CLI::App& command, ReportArguments& arguments) {
  AddRequired(command, "folders", arguments.folders,
              "Folders of runs, of studies, or from probe --out.");
  AddRequired(command, "--out", arguments.out, "The file to write.");
  command.add_flag("--overwrite", arguments.overwrite,
                   "Replace the file even if it is not a report.");
}

void Declare(CLI::App& command, ExportArguments& arguments) {
  AddRequired(command, "model", arguments.model, kModelHelp);
  AddRequired(command, "--out", arguments.out, "A new or empty folder.");
  const SettingOptions settings{command, arguments.settings};
  settings.Text("tokenizer", "The tokenizer to export, or `none`. Default: the model's own.");
  settings.Text("precision", "The precision of the exported weights: fp32 (the default) or bf16.");
  settings.Integer("context", "The value of max_position_embeddings. Default: the model's.");
  settings.Real("shard_gb", "The most gigabytes in one file of weights (5).");
}

void Declare(CLI::App& command, BenchArguments& arguments) {
  command.add_option(
      "recipe", arguments.recipe,
      "A YAML file or a bundled recipe (bench_small). Any KEY=VALUE overrides a key.");
  command.allow_extras()->parse_complete_callback([&] {
    arguments.overrides = command.remaining();
    std::string& recipe = arguments.recipe;
    if (recipe.find('=') != std::string::npos && !std::filesystem::exists(recipe)) {
      arguments.overrides.insert(arguments.overrides.begin(), std::exchange(recipe, ""));
    }
    if (recipe.empty()) recipe = "bench_small";
  });
  const CLI::Range some(int64_t{1}, int64_t{1'000'000});
  command.add_option("--steps", arguments.steps, "Steps to time.")
      ->check(some)
      ->capture_default_str();
  command
      .add_option("--seconds", arguments.seconds,
                  "Time more steps until they have taken this many seconds.")
      ->check(CLI::Range(0.0, 86'400.0));
  command.add_option("--warmup", arguments.warmup, "Steps to take before the timed ones.")
      ->check(some)
      ->capture_default_str();
  command.add_flag("--own-data", arguments.own_data,
                   "Read the recipe's data, in place of random samples.");
  command.add_option(
      "--save-weights", arguments.weights_file,
      "Write the initial weights to this new safetensors file, for a peer to start from.");
}

void Declare(CLI::App& command, SelftestArguments& arguments) {
  command.add_option(
      "--recipe", arguments.recipe,
      "Check only the gradients of this recipe's model. Any KEY=VALUE overrides a key.");
  command
      .add_option("--router", arguments.router,
                  "Check only that this type of router keeps the contract.")
      ->excludes("--recipe");
  AddOverrides(command, arguments);
  SettingOptions{command, arguments.device}.Text("device", kDeviceHelp);
  AddRanks(command, arguments.ranks);
  command.add_option("--folder", arguments.folder, kFolderHelp);
  command.add_option("--family", arguments.family, "Run one group of cases, such as gradients.");
  command.add_option("--only", arguments.only, "Run the cases whose names contain this.");
  command.add_flag("--quick", arguments.quick, "Leave out the large cases.");
  command.add_flag("--list", arguments.list, "List the cases and their groups; run none.");
}

// Adds a subcommand. If the command line chooses it, `chosen` becomes the call that runs it.
template <typename Arguments>
void AddCommand(CLI::App& app, std::function<int()>& chosen, const char* name,
                int (*run)(const Arguments&), const char* description, const char* example) {
  auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *app.add_subcommand(name, description);
  command.footer(fmt::format("Example:\n  starmoe {} {}", name, example));
  command.callback([=, &chosen] { chosen = [=] { return run(*arguments); }; });
  Declare(command, *arguments);
  if constexpr (requires { arguments->json; }) {
    command.add_flag("--json", arguments->json, "Print one JSON object.");
  }
}

}  // namespace

int ParseAndRun(int argc, char** argv) {
  CLI::App app{"Trains Mixture-of-Experts transformers and studies their routers.", "starmoe"};
  app.set_version_flag("--version", "starmoe " + Version());
  app.require_subcommand(0, 1);
  std::function<int()> chosen;
  std::vector<std::string> names;
  const auto add = [&](const char* name, auto run, const char* description, const char* example) {
    names.emplace_back(name);
    AddCommand(app, chosen, name, run, description, example);
  };
  add("train", RunTrain, "Train, or continue from the last checkpoint.",
      "quickstart out=runs/linear model.moe.router.type=linear");
  add("check", RunCheck, "Validate a recipe; print it resolved, with its size and cost.",
      "star_182m device=cuda train.micro_batch_size=64");
  add("study", RunStudy, "Run or continue every arm and seed, then compare them.",
      "gha_rate seeds=[0,1] train.steps=200");
  add("prepare", RunPrepare, "Tokenize text into Megatron .bin and .idx files.",
      "'corpus/*.jsonl.gz' --tokenizer tokenizer.model --out data/corpus");
  add("generate", RunGenerate, "Sample text from a model.",
      "runs/quickstart --prompt 'The secret of'");
  add("eval", RunEval, "Score a model on text, GLUE, images or corrupted images.",
      "runs/quickstart --task perplexity --data heldout.txt");
  add("probe", RunProbe, "Measure the geometry of a model's routing.",
      "runs/quickstart --data heldout.jsonl --out probes/quickstart");
  add("census", RunCensus,
      "Probe several models alike, and write the Coherent Overlap paper's tables.",
      "allenai/OLMoE-1B-7B-0924 mistralai/Mixtral-8x7B-v0.1 --data c4.jsonl code.jsonl --out "
      "census");
  add("routes", RunRoutes, "Show which experts each token visits, or capture that for probe.",
      "runs/quickstart --text 'The secret of life' --out routes.html");
  add("prune", RunPrune, "Write a model that has only each layer's best experts.",
      "runs/quickstart --data sample.txt --keep 4 --score reap --out pruned");
  add("merge", RunMerge, "Write a model whose similar experts are averaged.",
      "runs/quickstart --data sample.txt --keep 4 --out merged");
  add("report", RunReport, "Write one HTML page of runs, studies and probes.",
      "runs/quickstart runs/linear --out report.html");
  add("export", RunExport, "Write a folder that transformers loads.",
      "runs/quickstart --out quickstart-hf");
  add("bench", RunBench, "Time whole training steps, and each op in them.",
      "bench_fine model.moe.router.type=star --steps 10");
  add("selftest", RunSelftest,
      "Check kernels, collectives and a whole step's gradients against the reference.",
      "--device cuda cuda.graphs=true");

  if (argc > 1 && argv[1][0] != '-' && std::ranges::count(names, argv[1]) == 0) {
    Reject("there is no command '{}'; {}", argv[1], Suggest(argv[1], names));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadInput;
  }
  if (chosen) return chosen();
  WriteMessage(app.help());
  return kBadInput;
}

}  // namespace starmoe::cli
