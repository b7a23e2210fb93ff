// Rank 0 makes a folder with a random name, the room, and puts that name in the file `invitation`.
// Each other rank writes a greeting with a random mark there, and has joined once the room's file
// `welcome` has its mark. An old room never gets that mark, and a new one has no old greetings.

#include "engine/comm/rendezvous.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

#include "engine/base/error.h"
#include "engine/config/yaml.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
using nlohmann::json;

std::string RandomName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// Processes that get the same result can reach each other on loopback.
std::string ThisMachine() {
  std::error_code unknown;
  return ReadFile("/proc/sys/kernel/random/boot_id") +
         fs::read_symlink("/proc/self/ns/net", unknown).string();
}

// Returns the file's content, or nothing if it is missing.
std::string Peek(const Path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

// Polls `done`, and returns false if the time runs out first.
bool Await(Seconds timeout, const std::function<bool()>& done) {
  const Clock::time_point start = Clock::now();
  while (!done()) {
    const Seconds waited = Clock::now() - start;
    if (waited > timeout) return false;
    std::this_thread::sleep_for(std::clamp(waited / 10, Seconds(0.002), Seconds(0.5)));
  }
  return true;
}

Path GreetingOf(const Path& room, int64_t rank) { return room / fmt::format("greeting-{}", rank); }

class FileRendezvous {
 public:
  FileRendezvous(const Mesh& mesh, Path folder, const ConfigNode& settings, Seconds timeout)
      : mesh_(mesh), folder_(std::move(folder)), settings_(settings), timeout_(timeout) {
    ConfigNode count{.kind = ConfigNode::Kind::kScalar};
    count.text = std::to_string(mesh.ranks);
    Merge(settings_, Nest("ranks", count));
  }

  Rendezvous Join() {
    const json welcome = mesh_.leads() ? Host() : Visit();
    if (welcome.contains("refusal")) {
      Fail(welcome["code"].get<ErrorCode>(), "{}", welcome["refusal"].get<std::string>());
    }
    const std::vector<std::string> machines = welcome["machines"];
    return {mesh_, std::ranges::count(machines, machine_), room_};
  }

 private:
  json Host() {
    std::error_code harmless;  // An early rank may be writing in an old room.
    fs::remove_all(folder_, harmless);
    room_ = folder_ / RandomName();
    fs::create_directories(room_);
    WriteFileAtomically(folder_ / "invitation", room_.filename().string());

    json welcome = {{"marks", json::array()}, {"machines", json::array({machine_})}};
    std::vector<int64_t> absent(mesh_.ranks - 1);
    std::iota(absent.begin(), absent.end(), 1);
    const auto admit = [&](int64_t rank) {
      const std::string text = Peek(GreetingOf(room_, rank));
      if (text.empty()) return false;
      const json greeting = json::parse(text);
      welcome["marks"].push_back(greeting["mark"]);
      welcome["machines"].push_back(greeting["machine"]);
      Compare(rank, Peek(room_ / greeting["mark"].get<std::string>()), welcome);
      return true;
    };
    if (!Await(timeout_, [&] { return std::erase_if(absent, admit), absent.empty(); }) &&
        !welcome.contains("refusal")) {
      welcome["code"] = ErrorCode::kCancelled;
      welcome["refusal"] = AbsenceMessage(absent);
    }
    WriteFileAtomically(room_ / "welcome",
                        welcome.dump(-1, ' ', false, json::error_handler_t::replace));
    return welcome;
  }

  void Compare(int64_t rank, const std::string& theirs, json& welcome) const {
    std::string differences;
    for (const auto& [key, own, other] :
         Differences(ParseYaml(EmitYaml(settings_), "rank 0"), ParseYaml(theirs, "a rank"))) {
      differences += fmt::format("\n  {}: {} on rank 0, {} on rank {}", key, own, other, rank);
    }
    if (differences.empty() || welcome.contains("refusal")) return;
    welcome["code"] = ErrorCode::kInvalidArgument;
    welcome["refusal"] = "the ranks were started with different settings:" + differences;
  }

  json Visit() {
    const std::string mark = RandomName();
    std::string text;
    const auto is_welcome = [&] {
      const std::string name = Peek(folder_ / "invitation");
      if (name.empty()) return false;
      if (folder_ / name != room_) Greet(folder_ / name, mark);
      text = Peek(room_ / "welcome");
      return text.find(mark) != std::string::npos;
    };
    // The second wait outlasts rank 0's, which knows who is missing.
    const auto is_open = [&] { return !room_.empty() && text.empty(); };
    if (Await(timeout_, is_welcome) || (is_open() && Await(timeout_, is_welcome))) {
      return json::parse(text);
    }
    Fail(ErrorCode::kCancelled, "{}", AbsenceMessage({0}));
  }

  void Greet(const Path& room, const std::string& mark) {
    try {
      WriteFileAtomically(room / mark, EmitYaml(settings_));
      WriteFileAtomically(GreetingOf(room, mesh_.rank),
                          json{{"mark", mark}, {"machine", machine_}}.dump());
      room_ = room;
    } catch (const Error&) {
      // Rank 0 is clearing an old room away; if not, the time runs out.
      room_.clear();
    }
  }

  std::string AbsenceMessage(const std::vector<int64_t>& absent) const {
    return fmt::format(
        "{} did not come within {:g} s. All {} ranks must start, and see the same folder {}",
        NameRanks(absent), timeout_.count(), mesh_.ranks, folder_.parent_path().string());
  }

  Mesh mesh_;
  Path folder_;
  ConfigNode settings_;
  Seconds timeout_;
  std::string machine_ = ThisMachine();
  Path room_;
};

}  // namespace

Rendezvous JoinRendezvous(const Mesh& mesh, const Path& folder, const ConfigNode& settings,
                          Seconds timeout) {
  return FileRendezvous(mesh, folder, settings, timeout).Join();
}

std::string NameRanks(const std::vector<int64_t>& ranks) {
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(ranks, ", "));
}

}  // namespace starmoe
