// Hopper's grouped kernels. The build compiles this once for each STARMOE_VARIANT and STARMOE_PASS.

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include <type_traits>

#include "engine/cuda/cutlass/grouped_gemm.h"

namespace starmoe::cuda {

// In the tall and wide variants two warp groups share a tile. Two blocks lie one above the other
// and share their loads of B, or side by side and share those of A. In ping-pong each warp group
// has a smaller tile of its own, which leaves more stages and hides the epilogue.
template <GroupedVariant kVariant, GroupedPass kPass>
struct CutlassKernel {
  static constexpr bool kPingPong = kVariant == GroupedVariant::kPingPong;
  static constexpr bool kWide = kVariant == GroupedVariant::kWide;
  using Rows = cutlass::layout::RowMajor;
  using Columns = cutlass::layout::ColumnMajor;
  using Tile = cute::Shape<cute::_128, cute::Int<kPingPong ? 128 : 256>, cute::_64>;
  using Cluster = cute::Shape<cute::Int<kWide ? 1 : 2>, cute::Int<kWide ? 2 : 1>, cute::_1>;
  using Schedule =
      std::conditional_t<kPingPong, cutlass::gemm::KernelPtrArrayTmaWarpSpecializedPingpong,
                         cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative>;
  using EpilogueSchedule =
      std::conditional_t<kPingPong, cutlass::epilogue::PtrArrayTmaWarpSpecializedPingpong,
                         cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative>;
  using Sizes = cute::Shape<int, int, int>;

  static constexpr bool kOuter = kPass == GroupedPass::kWeightGradient;
  using In = cutlass::bfloat16_t;
  using Out = std::conditional_t<kOuter, float, In>;
  using Addend = std::conditional_t<kOuter, float, void>;
  using LayoutA = std::conditional_t<kOuter, Columns, Rows>;
  using LayoutB = std::conditional_t<kPass == GroupedPass::kForward, Columns, Rows>;
  static constexpr int kInAlignment = 16 / sizeof(In), kOutAlignment = 16 / sizeof(Out);

  // A pointer to a layout means a stride for each group.
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, Addend, Rows*, kOutAlignment,
      Out, Rows*, kOutAlignment, EpilogueSchedule,
      cutlass::epilogue::fusion::LinearCombination<Out, float>>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, In, LayoutA*, kInAlignment, In, LayoutB*,
      kInAlignment, float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      Schedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cutlass::gemm::GroupProblemShape<Sizes>,
                                                      Mainloop, Epilogue>;
  using Adapter = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

  static constexpr int kSharedBytesOfHopper = 227 << 10;
  static_assert(Kernel::SharedStorageSize <= kSharedBytesOfHopper);
};

template <GroupedVariant kVariant, GroupedPass kPass>
const char* LaunchCutlass(Device& device, const GroupedLaunch& launch) {
  using Types = CutlassKernel<kVariant, kPass>;
  using Adapter = typename Types::Adapter;
  const GroupTable& table = launch.table;
  typename Adapter::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  arguments.problem_shape.num_groups = table.count;
  Point(arguments.problem_shape.problem_shapes, table.sizes);
  Point(arguments.mainloop.ptr_A, table.a.data);
  Point(arguments.mainloop.dA, table.a.strides);
  Point(arguments.mainloop.ptr_B, table.b.data);
  Point(arguments.mainloop.dB, table.b.strides);
  Point(arguments.epilogue.ptr_D, table.c.data);
  Point(arguments.epilogue.dD, table.c.strides);
  if constexpr (Types::kOuter) {
    Point(arguments.epilogue.ptr_C, table.c.data);
    Point(arguments.epilogue.dC, table.c.strides);
  }
  arguments.epilogue.thread.alpha = 1;
  arguments.epilogue.thread.beta = launch.write == Write::kAdd ? 1 : 0;
  // A wave of blocks then shares an expert's matrix, and reads its rows once however many they are.
  if constexpr (!Types::kOuter) {
    arguments.scheduler.raster_order = decltype(arguments.scheduler.raster_order)::AlongN;
  }
  arguments.hw_info.sm_count = device.free_multiprocessors() / 2 * 2;  // Whole clusters.
  cudaStream_t stream = device.Stream();
  Check(cudaGetDevice(&arguments.hw_info.device_id), "cudaGetDevice");

  if (Adapter::get_workspace_size(arguments) > GroupedLaunch::kWorkspaceBytes) {
    return "the workspace is too small";
  }
  cutlass::Status status = Adapter::can_implement(arguments);
  if (status == cutlass::Status::kSuccess)
    status = Adapter().run(arguments, launch.workspace, stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlass::cutlassGetStatusString(status);
}

template const char* LaunchCutlass<GroupedVariant::STARMOE_VARIANT, GroupedPass::STARMOE_PASS>(
    Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
