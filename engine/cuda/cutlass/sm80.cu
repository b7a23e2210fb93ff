// The grouped kernel for Ampere's instructions, which all later GPUs have too.

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include <type_traits>

#include "engine/cuda/cutlass/grouped_gemm.h"

namespace starmoe::cuda {

// Four stages take 64 KiB, which fits every such GPU.
template <GroupedPass kPass>
struct AmpereKernel {
  using Rows = cutlass::layout::RowMajor;
  using Columns = cutlass::layout::ColumnMajor;
  using In = cutlass::bfloat16_t;
  using Out = std::conditional_t<kPass == GroupedPass::kWeightGradient, float, In>;
  using LayoutA = std::conditional_t<kPass == GroupedPass::kWeightGradient, Columns, Rows>;
  using LayoutB = std::conditional_t<kPass == GroupedPass::kForward, Columns, Rows>;
  static constexpr int kInAlignment = 16 / sizeof(In), kStages = 4;

  using Kernel = typename cutlass::gemm::kernel::DefaultGemmGrouped<
      In, LayoutA, cutlass::ComplexTransform::kNone, kInAlignment, In, LayoutB,
      cutlass::ComplexTransform::kNone, kInAlignment, Out, Rows, float,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, cutlass::gemm::GemmShape<128, 128, 32>,
      cutlass::gemm::GemmShape<64, 64, 32>, cutlass::gemm::GemmShape<16, 8, 16>,
      cutlass::epilogue::thread::LinearCombination<Out, 16 / sizeof(Out), float, float>,
      cutlass::gemm::threadblock::GemmBatchedIdentityThreadblockSwizzle, kStages>::GemmKernel;
  using Adapter = cutlass::gemm::device::GemmGrouped<Kernel>;
};

template <GroupedVariant kVariant, GroupedPass kPass>
const char* LaunchCutlass(Device& device, const GroupedLaunch& launch) {
  using Adapter = typename AmpereKernel<kPass>::Adapter;
  cudaStream_t stream = device.Stream();
  static const int blocks_each = Adapter::maximum_active_blocks();
  if (blocks_each < 1) return "no block fits a multiprocessor";

  const GroupTable& table = launch.table;
  typename Adapter::Arguments arguments;
  Point(arguments.problem_sizes, table.sizes);
  arguments.problem_count = table.count;
  arguments.threadblock_count = blocks_each * device.free_multiprocessors();
  arguments.output_op = {1.0F,
                         launch.write == Write::kAdd ? 1.0F : 0.0F};  // With 0, C is not read.
  Point(arguments.ptr_A, table.a.data);
  Point(arguments.ptr_B, table.b.data);
  Point(arguments.ptr_C, table.c.data);
  Point(arguments.ptr_D, table.c.data);
  arguments.lda = table.a.strides;
  arguments.ldb = table.b.strides;
  arguments.ldc = arguments.ldd = table.c.strides;
  const cutlass::Status status = Adapter()(arguments, launch.workspace, stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlass::cutlassGetStatusString(status);
}

template const char* LaunchCutlass<GroupedVariant::kSm80, GroupedPass::kForward>(
    Device&, const GroupedLaunch&);
template const char* LaunchCutlass<GroupedVariant::kSm80, GroupedPass::kInputGradient>(
    Device&, const GroupedLaunch&);
template const char* LaunchCutlass<GroupedVariant::kSm80, GroupedPass::kWeightGradient>(
    Device&, const GroupedLaunch&);

}  // namespace starmoe::cuda
