#include "tests/distributed/ranks.h"

#include <thread>

#include "recipes/run/run_folder.h"
#include "tests/support/tensors.h"

namespace starmoe {

Arguments On(int ranks, int expert_ranks) {
  return {"--ranks", std::to_string(ranks), fmt::format("parallel.expert_ranks={}", expert_ranks)};
}

std::string AsRank(int rank, int ranks) {
  return fmt::format("export RANK={0} LOCAL_RANK={0} WORLD_SIZE={1}\n", rank, ranks);
}

HostTensors SavedTensors(const Path& run) {
  HostTensors tensors;
  const std::optional<Checkpoint> checkpoint = CheckpointsOf(run).Newest();
  if (!checkpoint) return tensors;
  const auto manifest = nlohmann::json::parse(ReadFile(checkpoint->folder() / "manifest.json"));
  for (const auto& [name, record] : manifest["tensors"].items()) {
    const std::vector<int64_t> shape = record["shape"];
    const Tensor tensor = Tensor::Full(CpuDevice(), Shape(shape.begin(), shape.end()), NAN);
    checkpoint->Load({{name, tensor}});
    tensors[name] = tensor.ToFloats();
  }
  return tensors;
}

void AwaitOrFail(const std::function<bool()>& done) {
  for (int i = 0; i < 60000; ++i) {
    if (done()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  ADD_FAILURE() << "it did not happen within a minute";
}

void OnThreads(int ranks, int expert_ranks, const std::function<void(const Rendezvous&)>& work,
               bool apart) {
  const ScratchFolder folder;
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread(
        work, Rendezvous{{rank, ranks, expert_ranks}, apart ? 1 : ranks, folder.path()});
  }
}

void WithRanks::ExpectSameRun(const std::string& run, const std::string& reference) const {
  SCOPED_TRACE(run);
  const HostTensors tensors = SavedTensors(work / run), expected = SavedTensors(work / reference);
  ASSERT_FALSE(expected.empty());
  ASSERT_EQ(tensors.size(), expected.size());
  for (const auto& [name, values] : expected) {
    // A variance is the square of a gradient that is compared already.
    if (name.ends_with(".variance") || tensors.at(name) == values) continue;
    EXPECT_LT(RelativeError(tensors.at(name), values), 1e-5) << name;
  }
  const auto lines = work.Metrics(run), expected_lines = work.Metrics(reference);
  ASSERT_EQ(lines.size(), expected_lines.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    const nlohmann::json actual = lines[i].flatten(), wanted = expected_lines[i].flatten();
    for (const auto& [name, value] : wanted.items()) {
      if (name == "/sent_bytes") continue;
      EXPECT_NEAR(actual.at(name), value, 1e-5 * std::abs(value.get<double>())) << name << " " << i;
    }
  }
}

}  // namespace starmoe
