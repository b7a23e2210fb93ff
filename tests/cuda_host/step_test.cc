// When a training step waits for the device, and its phases as graphs.

#include <gmock/gmock.h>

#include <memory>
#include <stdexcept>

#include "engine/backend/cuda_module.h"
#include "engine/ops/math.h"
#include "tests/cuda_host/fixture.h"
#include "tests/support/tiny_model.h"

namespace starmoe {
namespace {

using cuda_host::TheMachine;

class CudaStep : public cuda::OnHost {
 protected:
  static std::unique_ptr<Backend> NewBackend(CudaOptions options) {
    return std::unique_ptr<Backend>(StarmoeNewCudaBackend(0, options));
  }

  // The model takes two micro-batches with STAR, whose rate and jitter differ from step to step.
  static std::unique_ptr<TinyModel> NewModel(CudaOptions options) {
    return std::make_unique<TinyModel>(
        Overrides{"precision=bf16", "model.layers=1", "data.seq_len=8",
                  "train={batch_size: 2, micro_batch_size: 1}",
                  "model.moe.router={type: star, jitter: 0.1, gha_rate: 0.1, gha_decay_steps: 2}"},
        Rendezvous(), NewBackend(options));
  }

  static HostTensors Trained(CudaOptions options) {
    const auto tiny = NewModel(options);
    tiny->Train(4);
    return tiny->Stored();
  }
};

TEST_F(CudaStep, ReadsOneSetOfTotalsAndNeverDrainsTheStream) {
  const auto tiny = NewModel({});
  tiny->Train(2);
  TheMachine() = {};
  tiny->Train(3);
  EXPECT_EQ(TheMachine().stream_waits, 0);
  EXPECT_EQ(TheMachine().downloads, 3);
  EXPECT_EQ(TheMachine().grouped_launches, 3 * 2 * 6);
}

TEST_F(CudaStep, WithoutCutlassALayerWaitsOnceInEachMicroBatch) {
  for (const bool cutlass : {true, false}) {
    TheMachine() = {.compute_capability = 80};
    const auto tiny = NewModel({.cutlass = cutlass});
    tiny->Train(2);
    TheMachine().stream_waits = 0;
    tiny->Train(1);
    EXPECT_EQ(TheMachine().stream_waits, cutlass ? 0 : 2);
    EXPECT_EQ(TheMachine().grouped_launches > 0, cutlass);
  }
}

// Routing is all that a layer of experts launches beyond a dense one, except to move the tokens and
// to describe the groups. Those are Dispatch and Combine in both passes, and six tables.
TEST_F(CudaStep, ALayersRoutingTakesAtMost15Launches) {
  const auto launches = [](const char* layers, int64_t micro_batches, bool fused) {
    TinyModel tiny({"precision=bf16", "model.layers=2", "data.seq_len=8", layers,
                    "model.moe.router={type: linear}",
                    fmt::format("train={{batch_size: {}, micro_batch_size: 1}}", micro_batches),
                    fused ? "fuse.router=true" : "fuse.router=false"},
                   Rendezvous(), NewBackend({.grouped_kernel = GroupedVariant::kTall}));
    tiny.Train(1);
    TheMachine().launches = 0;
    tiny.Train(1);
    return TheMachine().launches;
  };
  const auto routing = [&](bool fused) {
    const auto of_a_pass = [&](const char* layers) {
      return launches(layers, 2, fused) - launches(layers, 1, fused);
    };
    // The six tables stand where the dense layer has its six matmuls.
    return of_a_pass("model.moe.layers=[0, 1]") - of_a_pass("model.moe.layers=[0]") - 4;
  };
  EXPECT_LE(routing(true), 15);
  EXPECT_GT(routing(false), 40);
}

TEST_F(CudaStep, GraphsAreMadeOnceAndLeaveTrainingBitForBit) {
  const auto tiny = NewModel({.graphs = true});
  tiny->Train(2);
  TheMachine() = {};
  tiny->Train(2);
  EXPECT_EQ(TheMachine().graphs_made, 0);
  EXPECT_EQ(TheMachine().graph_launches, 2 * (2 * 2 + 2));
  EXPECT_EQ(tiny->Stored(), Trained({}));
  TheMachine().cluster_blocks = 2;
  tiny->Train(1);
  EXPECT_GT(TheMachine().graphs_made, 0);
}

TEST_F(CudaStep, GraphsSurviveWaitsAndRefusedUpdates) {
  TheMachine().graphs_can_be_updated = false;
  EXPECT_EQ(Trained({.cutlass = false, .graphs = true}), Trained({.cutlass = false}));
  EXPECT_EQ(TheMachine().graphs_made, TheMachine().graph_launches);
}

TEST_F(CudaStep, MemoryMayBeReturnedAndErrorsThrownDuringACapture) {
  Device device(NewBackend({.graphs = true}));
  Backend& backend = device.backend();
  Tensor y;
  for (int pass = 0; pass < 2; ++pass) {
    backend.RunPhase("phase", [&] {
      y = Tensor::Full(device, {}, 3) * (pass + 1.0);
      device.allocator().ReleaseCache();
    });
  }
  EXPECT_EQ(TheMachine().graph_launches, 1);
  EXPECT_THROW(backend.RunPhase("phase", [] { throw std::runtime_error("bad batch"); }),
               std::runtime_error);
  EXPECT_EQ(y.Item(), 6);
}

TEST_F(CudaStep, AnUploadAfterTheStartOfADownloadKeepsItsStagingMemory) {
  const View x = Filled(1, 3, 0);
  float first = -1;
  const float one = 1, two = 2;
  const auto finish = device_.StartDownload(x.data, &first, sizeof(first));
  device_.Upload(&one, x.Row<float>() + 1, sizeof(one));
  finish();
  device_.Upload(&two, x.Row<float>() + 2, sizeof(two));
  EXPECT_EQ(first, 0);
  EXPECT_THAT(Downloaded(x), testing::ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace starmoe
