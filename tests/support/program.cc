#include "tests/support/program.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "engine/base/hash.h"
#include "tests/support/text.h"
#include "tests/support/tiny_model.h"

namespace starmoe {

Path ProgramPath() { return STARMOE_PROGRAM; }

bool IsLongRun() { return std::getenv("STARMOE_LONG_TESTS") != nullptr; }

void PrintTo(const Outcome& outcome, std::ostream* stream) {
  *stream << "status " << outcome.status << "\n" << outcome.out << outcome.err;
}

Workspace::Workspace() {
  Write("train.txt", MadeUpText(1000, 1));
  Write("valid.txt", MadeUpText(400, 2));
  Write("base.yaml", kTinyRecipe);
  Write("tiny.yaml",
        "extends: base.yaml\n"
        "data:\n"
        "  train: [train.txt]\n"
        "  valid: [valid.txt]\n"
        "  tokenizer: tokenizer.model\n");
  SmallTokenizer().Save(path());
}

pid_t Workspace::Start(const Arguments& arguments, const std::string& shell_setup) const {
  Arguments words = {"sh", "-c",
                     "cd \"$0\"; export XDG_CACHE_HOME=\"$0/cache\"; exec >$$.out 2>$$.err\n" +
                         shell_setup + "\nexec \"$@\"",
                     path(), ProgramPath()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  pid_t process = 0;
  STARMOE_CHECK(posix_spawnp(&process, "sh", nullptr, nullptr, pointers.data(), environ) == 0);
  return process;
}

Outcome Workspace::Wait(pid_t process) const {
  int status = 0;
  STARMOE_CHECK(waitpid(process, &status, 0) == process);
  const auto captured = [&](const char* stream) {
    const Path file = *this / fmt::format("{}.{}", process, stream);
    return std::filesystem::exists(file) ? ReadFile(file) : "";
  };
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), captured("out"),
          captured("err")};
}

nlohmann::json Workspace::RunForJson(Arguments arguments, const std::string& shell_setup) const {
  arguments.emplace_back("--json");
  const Outcome outcome = Run(arguments, shell_setup);
  EXPECT_THAT(outcome, Exits(0));
  return nlohmann::json::parse(outcome.out);
}

Outcome Workspace::Train(Arguments overrides, const std::string& shell_setup) const {
  overrides.insert(overrides.begin(), {"train", "tiny.yaml"});
  return Run(overrides, shell_setup);
}

std::vector<nlohmann::json> Workspace::Metrics(const std::string& run) const {
  std::vector<nlohmann::json> records;
  std::istringstream lines(ReadFile(*this / run / "metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    records.push_back(nlohmann::json::parse(line));
    records.back().erase("tokens_per_second");
  }
  return records;
}

std::vector<std::string> Workspace::Checkpoints(const std::string& run) const {
  std::vector<std::string> names;
  std::error_code none;
  for (const auto& entry : std::filesystem::directory_iterator(*this / run / "checkpoints", none)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

int64_t Workspace::LastSavedStep() const {
  int64_t step = 0;
  for (const std::string& name : Checkpoints()) {
    if (name.starts_with("step-")) step = std::stoll(name.substr(5));
  }
  return step;
}

uint64_t Workspace::FinalState(const std::string& run) const {
  const std::vector<std::string> names = Checkpoints(run);
  STARMOE_CHECK(!names.empty());
  const Path last = *this / run / "checkpoints" / names.back();
  return HashFile(last / "model-00000.safetensors") ^
         HashFile(last / "optimizer-00000.safetensors");
}

}  // namespace starmoe
