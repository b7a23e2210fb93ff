#include "engine/io/checkpoint.h"

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "engine/base/hash.h"
#include "engine/io/checkpoint_history.h"
#include "engine/io/tensor_transfer.h"
#include "tests/support/files.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using nlohmann::json;

class Checkpoints : public testing::Test {
 protected:
  Path Save(int64_t step, const NamedParts& tensors) const {
    return history.Save(CpuDevice(), step,
                        {.counters = {{"step", step}}, .groups = {{"model", tensors}}});
  }

  int64_t NewestStep() const {
    const std::optional<Checkpoint> newest = history.Newest();
    return newest ? newest->Counter("step") : 0;
  }

  ScratchFolder folder;
  CheckpointHistory history{folder / "checkpoints"};
  NamedParts small = {{"a", RandomTensor("a", {3, 5})}};
};

TEST_F(Checkpoints, KeepEveryBitOfATensorLargerThanOneTransfer) {
  const Tensor saved = RandomTensor("large", {3, kTransferElements / 2 + 1}),
               loaded = saved.EmptyLike();
  const Checkpoint checkpoint(Save(1, {{"w", saved}}));
  checkpoint.Load({{"w", loaded}});
  EXPECT_TRUE(loaded.ToFloats() == saved.ToFloats());
  EXPECT_THAT([&] { checkpoint.Load({{"v", loaded}}); }, IsRejected("no tensor v"));
  EXPECT_THAT([&] { checkpoint.Load({{"w", small.at("a")}}); }, IsRejected("[3, 5] in this model"));
}

// What several writers would leave, built here from the documented format.
TEST_F(Checkpoints, AssembleATensorFromSlicesInSeveralFiles) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  json manifest = {{"format", "starmoe-checkpoint"}, {"version", 1}, {"counters", json::object()}};
  manifest["tensors"]["w"]["shape"] = {2, 3};
  for (const auto& [first, count] : {std::pair{0, 4}, {4, 2}}) {
    const std::string name = fmt::format("model-{:05}.safetensors", first);
    SafetensorsWriter writer(folder / name, {{"w", DType::kF32, {count}}});
    writer.Append(std::as_bytes(std::span(values).subspan(first, count)));
    writer.Finish();
    const std::string content = ReadFile(folder / name);
    manifest["files"][name] = {{"bytes", content.size()},
                               {"xxh3", fmt::format("{:016x}", Hash(content))}};
    manifest["tensors"]["w"]["slices"].push_back(
        {{"file", name}, {"first", first}, {"count", count}});
  }
  const uint64_t checksum = Hash(manifest.dump());
  manifest["xxh3"] = fmt::format("{:016x}", checksum);
  folder.Write("manifest.json", manifest.dump());

  const Tensor loaded = Tensor::Empty(CpuDevice(), {2, 3});
  Checkpoint(folder.path()).Load({{"w", loaded}});
  EXPECT_EQ(loaded.ToFloats(), values);

  manifest["version"] = 1e30;
  folder.Write("manifest.json", manifest.dump());
  EXPECT_THAT([&] { Checkpoint(folder.path()); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("no whole number")));

  manifest["version"] = 2;
  folder.Write("manifest.json", manifest.dump());
  EXPECT_THAT([&] { Checkpoint(folder.path()); }, IsRejected("version 2", "newer"));
}

TEST_F(Checkpoints, AFlippedBitAnywhereIsNoticed) {
  Save(1, small);
  const Path newest = Save(2, small);
  const auto flip = [&](const char* name, std::string_view near, size_t offset) {
    const std::string intact = ReadFile(newest / name);
    std::string damaged = intact;
    damaged.at(intact.find(near) + offset) ^= 1;
    WriteFileAtomically(newest / name, damaged);
    EXPECT_EQ(NewestStep(), 1) << name << " at " << near;
    WriteFileAtomically(newest / name, intact);
    EXPECT_EQ(NewestStep(), 2);
  };
  flip("manifest.json", "{", 0);
  flip("manifest.json", "\"step\": 2", 8);
  flip("model-00000.safetensors", "F32", 0);
  flip("model-00000.safetensors", "",
       std::filesystem::file_size(newest / "model-00000.safetensors") - 1);
}

TEST_F(Checkpoints, AFailedSaveCostsNothing) {
  Save(1, small);
  EXPECT_THAT([&] { Save(2, {{"w", Tensor::Full(CpuDevice(), {2}, NAN)}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("w is not finite")));
  EXPECT_EQ(NewestStep(), 1);
  EXPECT_FALSE(std::filesystem::exists(folder / "checkpoints/unfinished"));
}

}  // namespace
}  // namespace starmoe
