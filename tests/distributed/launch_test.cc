// Starting ranks, and what they do when one of them is stopped or goes wrong.

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "engine/base/random.h"
#include "tests/distributed/ranks.h"

namespace starmoe {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::HasSubstr;

class Ranks : public WithRanks {
 protected:
  const Arguments train = {"train", "tiny.yaml", "optimizer.schedule=constant"};
  const Arguments endless = train + Arguments{"train.steps=1e6"};

  // Starts the ranks as a launcher would, but the last rank first.
  std::vector<pid_t> StartEach(int ranks, const Arguments& arguments) const {
    std::vector<pid_t> processes(ranks);
    for (int rank = ranks - 1; rank >= 0; --rank) {
      processes[rank] = work.Start(arguments, AsRank(rank, ranks));
    }
    return processes;
  }

  std::vector<Outcome> WaitForEach(const std::vector<pid_t>& processes) const {
    std::vector<Outcome> outcomes(processes.size());
    std::ranges::transform(processes, outcomes.begin(), [&](pid_t p) { return work.Wait(p); });
    return outcomes;
  }

  void AwaitNewCheckpoint() const {
    const int64_t before = work.LastSavedStep();
    AwaitOrFail([&] { return work.LastSavedStep() > before; });
  }

  static std::vector<pid_t> ChildrenOf(pid_t parent) {
    std::vector<pid_t> children;
    for (const auto& entry : fs::directory_iterator("/proc")) {
      pid_t process = 0, its_parent = 0;
      std::string name, state;
      std::ifstream(entry.path() / "stat") >> process >> name >> state >> its_parent;
      if (its_parent == parent && entry.path().filename() == std::to_string(process)) {
        children.push_back(process);
      }
    }
    return children;
  }

  void ExpectEndsAsUnbroken(const Arguments& layout) const {
    const Arguments rest =
        train + layout + Arguments{fmt::format("train.steps={}", work.LastSavedStep() + 2)};
    ASSERT_THAT(work.Run(rest), Exits(0, "resuming"));
    ASSERT_THAT(work.Run(rest + Arguments{"out=unbroken"}), Exits(0));
    EXPECT_TRUE(SavedTensors(work / "run") == SavedTensors(work / "unbroken"));
    EXPECT_EQ(work.Metrics(), work.Metrics("unbroken"));
  }
};

TEST_F(Ranks, TakeTheirPlaceFromAnyLaunchersVariables) {
  for (const char* variables :
       {"OMPI_COMM_WORLD_RANK={0} OMPI_COMM_WORLD_SIZE=2", "PMI_RANK={0} PMI_SIZE=2",
        "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID={0} SLURM_LOCALID={0} SLURM_NTASKS=2",
        "SLURM_PROCID=0 SLURM_NTASKS=1 RANK={0} WORLD_SIZE=2 MASTER_ADDR=localhost "
        "MASTER_PORT=1"}) {
    fs::remove_all(work / "run");
    const auto start = [&](int rank) {
      return work.Start(train + Arguments{"train.steps=1"},
                        "export " + fmt::format(fmt::runtime(variables), rank));
    };
    const std::vector<Outcome> outcomes = WaitForEach({start(0), start(1)});
    EXPECT_THAT(outcomes[0], Exits(0, "ranks: 2 of"));
    EXPECT_THAT(outcomes[1], Exits(0));
    EXPECT_EQ(outcomes[1].out + outcomes[1].err, "");
  }
  const Outcome script = work.Run(train + Arguments{"train.steps=2"},
                                  "export SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8");
  EXPECT_THAT(script, Exits(0, "from step 1"));
  EXPECT_THAT(work.Run(train, AsRank(2, 2)), Exits(2, "RANK must be from 0 to 1"));
  EXPECT_THAT(work.Run(train + On(4), AsRank(0, 2)), Exits(2, "WORLD_SIZE"));
}

TEST_F(Ranks, ALayoutThatDoesNotDivideIsRefusedWithTheOnesThatWould) {
  EXPECT_THAT(work.Train(On(3)), Exits(2, "batch_size (4)", "would do: 1, 2, 4\n"));
  EXPECT_THAT(work.Train(On(4, 3)), Exits(2, "experts (4)", "would do: 1, 2, 4\n"));
  EXPECT_THAT(work.Train(On(2, 4)), Exits(2, "would do: 1, 2.", "--ranks: 4\n"));
  EXPECT_THAT(work.Train(On(2) + Arguments{"train={batch_size: 12, micro_batch_size: 4}"}),
              Exits(2, "would do: 1, 3, 4, 6, 12\n"));
  EXPECT_THAT(work.Train(On(0)), Exits(2));
  EXPECT_FALSE(fs::exists(work / "run"));
}

TEST_F(Ranks, CheckPredictsForAnyNumber) {
  const auto state = [&](const Arguments& layout) {
    const Outcome outcome =
        work.Run(Arguments{"check", "star_182m", "device=cuda", "--json"} + layout);
    return nlohmann::json::parse(outcome.out)["state_bytes"].get<double>();
  };
  EXPECT_NEAR(state(On(64)) / state({}), (6 + 12.0 / 64) / 18, 0.01);
}

TEST_F(Ranks, WithDifferentRecipesOrDataAreRefused) {
  const pid_t other = work.Start(train + Arguments{"optimizer.lr=0.5"}, AsRank(1, 2));
  EXPECT_THAT(WaitForEach({work.Start(train, AsRank(0, 2)), other}),
              Each(Exits(2, "optimizer.lr: 0.01 on rank 0, 0.5 on rank 1")));

  fs::create_directory(work / "elsewhere");
  for (const char* name : {"tiny.yaml", "base.yaml", "valid.txt"}) {
    fs::copy(work / name, work / "elsewhere");
  }
  work.Write("elsewhere/train.txt", ReadFile(work / "train.txt") + " and more");
  const pid_t astray = work.Start(train + Arguments{"out=../run"}, AsRank(1, 2) + "cd elsewhere");
  EXPECT_THAT(WaitForEach({work.Start(train, AsRank(0, 2)), astray}),
              Each(Exits(2, "rank 1 finds other data")));
}

TEST_F(Ranks, OneThatNeverComesIsNamed) {
  const Arguments hasty = train + Arguments{"parallel.timeout_seconds=2"};
  EXPECT_THAT(work.Run(hasty, AsRank(1, 2)), Exits(1, "rank 0 did not come"));
  EXPECT_THAT(WaitForEach({work.Start(hasty, AsRank(0, 4)), work.Start(hasty, AsRank(2, 4))}),
              Each(Exits(1, "ranks 1, 3 did not come")));
}

TEST_F(Ranks, AnErrorOnOneIsToldByAll) {
  EXPECT_THAT(WaitForEach(StartEach(2, train + Arguments{"data.train=absent.txt"})),
              Each(Exits(2, "rank 0: ", "absent.txt")));
  EXPECT_THAT(work.Train(On(2) + Arguments{"optimizer.lr=1e30"}), Exits(1, "not finite"));
}

TEST_F(Ranks, AFullDiskOnOneLeavesTheLastCheckpoint) {
  ASSERT_THAT(work.Run(train + On(2) + Arguments{"train.steps=5"}), Exits(0));
  const pid_t cramped = work.Start(train, AsRank(1, 2) + "trap '' XFSZ; ulimit -f 100");
  EXPECT_THAT(WaitForEach({work.Start(train, AsRank(0, 2)), cramped}),
              Each(Exits(1, "rank 1: cannot write", "model-00001.safetensors")));
  EXPECT_EQ(work.LastSavedStep(), 5);
  ExpectEndsAsUnbroken(On(2));
}

// Rank 1 shares the rendezvous but not the checkpoints, as with a stale network folder.
TEST_F(Ranks, ACheckpointThatLacksARanksFilesIsNotPublished) {
  fs::create_directories(work / "apart/checkpoints/unfinished/step-00000005");
  fs::create_directory_symlink("../run/.ranks", work / "apart/.ranks");
  const pid_t apart = work.Start(train + Arguments{"out=apart"}, AsRank(1, 2));
  EXPECT_THAT(WaitForEach({work.Start(train, AsRank(0, 2)), apart}),
              Each(Exits(1, "00001.safetensors", "missing")));
  EXPECT_EQ(work.LastSavedStep(), 0);
}

// Rank 0 cannot open its tokenizer, a pipe without a writer, and so never starts training.
TEST_F(Ranks, ASignalBeforeTrainingIsNoFailure) {
  ASSERT_EQ(mkfifo((work / "pipe").c_str(), 0600), 0);
  const pid_t launcher = work.Start(train + On(2) + Arguments{"data.tokenizer=pipe"});
  AwaitOrFail([&] { return ChildrenOf(launcher).size() == 2; });
  kill(launcher, SIGUSR1);
  EXPECT_THAT(work.Wait(launcher), Exits(128 + SIGUSR1));
}

TEST_F(Ranks, OneThatDiesOrFreezesIsNamedByTheOthers) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    std::vector<pid_t> processes = StartEach(4, endless + Arguments{"parallel.timeout_seconds=5"});
    AwaitNewCheckpoint();
    const pid_t victim = processes[2];
    kill(processes[3], SIGPIPE);  // What a write to a dead rank raises, if the timing allows.
    kill(victim, signal);
    std::erase(processes, victim);
    EXPECT_THAT(WaitForEach(processes), Each(Exits(1, "rank 2 died or froze")));
    kill(victim, SIGKILL);
    work.Wait(victim);
  }
}

// Rank 0 is alive, but stuck on writing its progress to a pipe that nobody reads.
TEST_F(Ranks, OneThatHangsIsNamedByTheOthers) {
  ASSERT_EQ(mkfifo((work / "pipe").c_str(), 0600), 0);
  const int pipe = open((work / "pipe").c_str(), O_RDWR | O_CLOEXEC);
  fcntl(pipe, F_SETPIPE_SZ, 4096);
  const Arguments hasty = endless + Arguments{"parallel.timeout_seconds=5"};
  const std::vector<Outcome> outcomes = WaitForEach(
      {work.Start(hasty, AsRank(0, 2) + "exec 2>pipe"), work.Start(hasty, AsRank(1, 2))});
  close(pipe);
  EXPECT_EQ(outcomes[0].status, 1);
  EXPECT_THAT(outcomes[1], Exits(1, "rank 0 hung", "5 s"));
}

TEST_F(Ranks, ASignalToAnyOneMakesAllSaveTheSameStep) {
  for (const auto& [rank, signal] : {std::pair{1, SIGTERM}, {0, SIGUSR1}}) {
    const std::vector<pid_t> processes = StartEach(2, endless + On(2, 2));
    AwaitNewCheckpoint();
    kill(processes[rank], signal);
    EXPECT_THAT(WaitForEach(processes), Each(Exits(128 + signal)));
    EXPECT_EQ(work.Metrics().back()["step"], work.LastSavedStep());
  }
  for (const int signal : {SIGTERM, SIGINT}) {
    const pid_t launcher = work.Start(endless + On(2, 2));
    AwaitNewCheckpoint();
    kill(launcher, signal);
    EXPECT_THAT(work.Wait(launcher), Exits(128 + signal, "stopped and saved"));
  }
  EXPECT_THAT(work.Run(endless + On(2, 2) + Arguments{"train.time_limit_minutes=0.005"}),
              Exits(128 + SIGALRM, "time_limit_minutes", "stopped and saved"));
  ExpectEndsAsUnbroken(On(2, 2));
  EXPECT_THAT(work.Train({"out=short", "train={steps: 1, time_limit_minutes: 1e-9}"}), Exits(0));
}

// Each kill leaves a rendezvous folder behind, and most an unfinished checkpoint.
TEST_F(Ranks, KilledAtRandomMomentsEndWithTheBitsOfAnUnbrokenRun) {
  const Random random(0, "kill");
  for (int round = 0; round < KillCount(); ++round) {
    const std::vector<pid_t> processes =
        StartEach(2, endless + On(2, 2) + Arguments{"checkpoint={every: 1, keep: 1}"});
    AwaitNewCheckpoint();
    std::this_thread::sleep_for(std::chrono::microseconds(random.Bits(round) % 30000));
    for (const pid_t process : processes) kill(process, SIGKILL);
    for (const Outcome& outcome : WaitForEach(processes)) {
      ASSERT_EQ(outcome.status, -SIGKILL) << outcome.err;
    }
    ASSERT_TRUE(fs::exists(work / "run/.ranks/invitation"));
  }
  ExpectEndsAsUnbroken(On(2, 2));
}

// Returns the local addresses of the process's TCP sockets, as the kernel prints them.
std::set<std::string> LocalAddressesOf(pid_t process) {
  std::set<std::string> links, addresses;
  const Path folder = fmt::format("/proc/{}", process);
  for (const auto& entry : fs::directory_iterator(folder / "fd")) {
    std::error_code closed;
    links.insert(fs::read_symlink(entry, closed));
  }
  for (const char* table : {"net/tcp", "net/tcp6"}) {
    std::ifstream lines(folder / table);
    for (std::string line; std::getline(lines, line);) {
      const std::vector<std::string> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (!links.contains("socket:[" + fields[9] + "]")) continue;
      addresses.insert(fields[1].substr(0, fields[1].find(':')));
    }
  }
  return addresses;
}

TEST_F(Ranks, LocalOnesUseLoopbackHoldTheFolderAndFailTogether) {
  const pid_t launcher = work.Start(endless + On(2));
  AwaitNewCheckpoint();
  const std::vector<pid_t> ranks = ChildrenOf(launcher);
  ASSERT_EQ(ranks.size(), 2);
  for (const pid_t rank : ranks)
    EXPECT_THAT(LocalAddressesOf(rank), testing::ElementsAre("0100007F"));
  EXPECT_THAT(work.Run(endless + On(2)), Exits(2, "another process"));
  kill(ranks[1], SIGKILL);
  EXPECT_THAT(work.Wait(launcher),
              testing::AllOf(Exits(1, "was ended by signal 9"), Exits(1, "died or froze")));
  EXPECT_NE(kill(ranks[0], 0), 0) << "the other rank lives on";
}

TEST_F(Ranks, SelftestChecksACluster) {
  const std::vector<Outcome> outcomes = WaitForEach(StartEach(4, {"selftest", "--only", "ll"}));
  EXPECT_THAT(outcomes, Each(Exits(0)));
  EXPECT_THAT(outcomes[0].out, testing::ContainsRegex("Collective +24 +0"));
  EXPECT_THAT(WaitForEach({work.Start({"selftest"}, AsRank(0, 2)),
                           work.Start({"selftest", "--quick"}, AsRank(1, 2))}),
              Each(Exits(2, "--quick on rank 1")));
  EXPECT_THAT(work.Run({"selftest", "--ranks", "3", "--only", "Training"}).out,
              HasSubstr("\n2 passed, 0 failed"));
}

}  // namespace
}  // namespace starmoe
