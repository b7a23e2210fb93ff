#include <gmock/gmock.h>

#include <algorithm>

#include "engine/config/yaml.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "layers/blocks/neuron_split.h"
#include "recipes/recipe/recipe.h"
#include "recipes/tasks/classification/predict.h"
#include "tests/support/routers.h"
#include "tests/support/tensors.h"

namespace starmoe {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// A random BERT with STAR in both layers, and 40 texts of 1 to 9 tokens.
class TinyBert : public testing::Test {
 protected:
  TinyBert() {
    Fields::Read(ParseYaml("{family: bert, layers: 2, width: 16, heads: 2, vocab_size: 20, "
                           "init_std: 0.2, labels: [value], moe: {layers: [0, 1], experts: 4, "
                           "top_k: 2, router: {type: star}}}",
                           "model"),
                 config);
    model = NewModel(config, Scope(parameters));
    parameters.Allocate(Parameters::Use::kTraining);
    parameters.Initialize(0);
    texts.load = [](std::span<const Examples::Draw> draws) {
      ModelInput input;
      for (const Examples::Draw& draw : draws) {
        for (int64_t i = input.lengths.emplace_back(1 + draw.example % 9); i > 0; --i) {
          input.ids.push_back(static_cast<int32_t>((draw.example + i * i) % 20));
          input.segments.push_back(i < 3 ? 1 : 0);
        }
      }
      return input;
    };
  }

  std::vector<float> Outputs(int64_t batch_size, const Adaptation& adaptation = {}) const {
    const auto values = Predict(*model, texts, batch_size, {adaptation}).values;
    return {values.begin(), values.end()};
  }

  HostTensors Stored() const {
    HostTensors stored;
    for (const auto& [name, part] : parameters.Stored()) stored[name] = part.values.ToFloats();
    return stored;
  }

  ModelConfig config;
  Device device{TinyRecipe().device.NewBackend()};
  Parameters parameters{device, Precision::kFp32};
  std::unique_ptr<Model> model;
  Examples texts{.size = 40};
};

TEST_F(TinyBert, ATextsOutputDoesNotDependOnItsNeighbours) {
  EXPECT_LT(RelativeError(Outputs(16), Outputs(1)), 1e-5);
}

TEST_F(TinyBert, RoutersSeeTheTextsTokensAndNoOthers) {
  const std::vector<Examples::Draw> draws = {{0}, {8}, {2}};
  RouteDriver driver = RouteDriver::ForEvaluation();
  model->Forward(texts.load(draws), {driver});
  EXPECT_EQ(driver.RoutedTokens(), 2 * (1 + 9 + 3));
  EXPECT_EQ(driver.SelectedPairs(), 2 * 2 * (1 + 9 + 3));
}

TEST_F(TinyBert, AdaptationChangesOnlyTheBasesAndASnapshotUndoesIt) {
  const HostTensors trained = Stored();
  const Snapshot snapshot(AdaptedState(model->routers()));
  const std::vector<float> frozen = Outputs(8);
  ASSERT_EQ(Stored(), trained);

  const Adaptation adapting{.rate = 0.1, .seed = 1};
  const std::vector<float> adapted = Outputs(8, adapting);
  EXPECT_GT(RelativeError(adapted, frozen), 1e-3);
  std::vector<std::string> changed;
  for (const auto& [name, values] : Stored()) {
    if (values != trained.at(name)) changed.push_back(name);
  }
  EXPECT_THAT(changed, ElementsAre("layers.0.moe.router.basis", "layers.1.moe.router.basis"));

  snapshot.Restore();
  EXPECT_EQ(Stored(), trained);
  EXPECT_EQ(Outputs(8, adapting), adapted);
  snapshot.Restore();
  EXPECT_NE(Outputs(8, {.rate = 0.1, .seed = 2}), adapted);
}

// The inputs' strong directions are the first four coordinates in training, and the last four
// afterwards.
TEST(Adaptation, TurnsTheBasisToTheSubspaceOfShiftedInputsAtAnyScale) {
  constexpr int64_t kWidth = 32, kExperts = 4;
  const auto emphasis = [](int64_t first) {
    std::vector<float> values(kWidth);
    std::fill_n(values.begin() + first, kExperts, 1);
    return Tensor::FromFloats(CpuDevice(), {1, kWidth}, values);
  };
  for (const double scale : {0.1, 10.0}) {
    LoneRouter lone({"model.moe.router={gha_rule: scale_free, gha_rate: 0.1}"});
    lone.reported = false;
    const auto inputs = [&](int64_t first, int batch) {
      return scale * (emphasis(first) + 0.2) * RandomTensor(std::to_string(batch), {256, kWidth});
    };
    const auto share_in = [&](int64_t first) {
      const Tensor part = lone.Stored("basis") * emphasis(first);
      return Sum(part * part).Item() / kExperts;
    };
    for (int batch = 0; batch < 150; ++batch) {
      lone.Route(inputs(0, batch));
      lone.FinishStep();
    }
    ASSERT_GT(share_in(0), 0.99);
    lone.Evaluate(inputs(kWidth - kExperts, 0));
    ASSERT_GT(share_in(0), 0.99);
    for (int batch = 0; batch < 150; ++batch) {
      lone.Evaluate(inputs(kWidth - kExperts, batch), RouteDriver::ForAdaptation(0.1, true));
    }
    EXPECT_GT(share_in(kWidth - kExperts), 0.99) << scale;
  }
}

TEST(GroupNeurons, FindsPlantedDirectionsWhateverTheNeuronsLengths) {
  constexpr int64_t kGroups = 4, kEach = 6, kWidth = 16;
  std::vector<float> up = (0.05 * RandomTensor("up", {kGroups * kEach, kWidth})).ToFloats();
  for (int64_t neuron = 0; neuron < kGroups * kEach; ++neuron) {
    up[neuron * kWidth + neuron % kGroups] += 1;
    for (int64_t d = 0; d < kWidth; ++d) up[neuron * kWidth + d] *= static_cast<float>(1 + neuron);
  }
  std::vector<int64_t> neurons = GroupNeurons(up, kWidth, kGroups, Random(0, "groups"));
  for (int64_t i = 0; i < kGroups * kEach; ++i) {
    EXPECT_EQ(neurons.at(i), neurons[i / kEach * kEach] + i % kEach * kGroups) << i;
  }
  std::ranges::sort(neurons);
  EXPECT_EQ(std::ranges::adjacent_find(neurons), neurons.end());
}

TEST(Allocator, HoldsLittleMoreThanTheLargestBatchWhenSizesVary) {
  const auto held_after_many_sizes = [](bool expected) {
    Allocator allocator(CpuDevice().backend());
    if (expected) allocator.ExpectVaryingSizes();
    for (int64_t step = 0; step < 200; ++step) {
      const auto bytes = static_cast<int64_t>(50'000 + Random(0, "sizes").Bits(step) % 50'000);
      allocator.Free(allocator.Allocate(bytes), bytes);
    }
    EXPECT_EQ(allocator.usage().live_bytes, 0);
    return allocator.usage().held_bytes;
  };
  EXPECT_LT(held_after_many_sizes(true), 110'000);
  EXPECT_GT(held_after_many_sizes(false), 500'000);
}

}  // namespace
}  // namespace starmoe
