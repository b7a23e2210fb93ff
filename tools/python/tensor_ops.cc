#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "engine/base/error.h"
#include "engine/ops/collectives.h"
#include "engine/ops/gates.h"
#include "engine/ops/linear.h"
#include "engine/ops/math.h"
#include "engine/tensor/tape.h"
#include "routing/routers/cutoffs.h"
#include "tools/python/module.h"

namespace starmoe::python {
namespace {

using Extents = std::vector<int64_t>;
using In = const Tensor&;

// The ops trust their callers with shapes that only a mistake in Python could give.
Shape CheckedShape(const Extents& extents) {
  double size = 1;
  for (const int64_t extent : extents) size *= extent >= 0 ? static_cast<double>(extent) : HUGE_VAL;
  Shape shape(extents.begin(), extents.end());
  if (!(size <= 0x1p40)) Reject("no tensor can have the shape {}", ToString(shape));
  return shape;
}

Tensor Floats(In x) {
  if (!x) RejectEndedLoan();
  STARMOE_CHECK(x.dtype() != DType::kI32, "ids take no arithmetic; look them up with self.embed");
  return x;
}

Tensor Fp32(In x) {
  STARMOE_CHECK(Floats(x).dtype() == DType::kF32 && x.size() > 0,
                "expected an fp32 tensor that is not empty");
  return x;
}

Tensor Beside(In a, In b) {
  STARMOE_CHECK(&Floats(a).device() == &Floats(b).device(),
                "the tensors are of different models or devices. Outside a router's methods, "
                "compute on the numpy() of its tensors");
  return b;
}

void AddCreation(nb::module_& m) {
  m.def("full", [](const Extents& shape, float value) {
    return Tensor::Full(CurrentDevice::Get(), CheckedShape(shape), value);
  });
  m.def("identity",
        [](int64_t size) { return Identity(CurrentDevice::Get(), CheckedShape({size, size})[0]); });
  m.def("from_array", [](const ArrayIn<float>& array) {
    const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    return Tensor::FromFloats(CurrentDevice::Get(), shape, std::span(array.data(), array.size()));
  });
  m.def("to_array", [](const Held<Tensor>& x) {
    return x->dtype() == DType::kI32 ? AsArray(x->ToInts(), x->shape())
                                     : AsArray(x->ToFloats(), x->shape());
  });
  m.def("shape",
        [](const Held<Tensor>& x) { return Extents(x->shape().begin(), x->shape().end()); });
  m.def("assign", [](In to, In from) { to.Assign(Beside(to, from)); });
  m.def("detach", [](In x) { return StopGradient(Floats(x)); });
  m.def("to_float", [](In x) { return Cast(Floats(x), DType::kF32); });
}

void AddArithmetic(nb::module_& m) {
  const auto binary = [&](const char* name, Tensor (*op)(In, In)) {
    m.def(name, [op](In a, In b) { return op(Floats(a), Beside(a, b)); });
  };
  binary("add", operator+);
  binary("subtract", operator-);
  binary("multiply", operator*);
  binary("divide", operator/);
  binary("greater", Greater);
  binary("hebbian_sums", [](In x, In basis) { return HebbianSums(x, Fp32(basis)); });
  binary("cosines", [](In a, In b) { return Cosines(Fp32(a), Fp32(b)); });
  binary("cutoff_for", CutoffFor);
  for (const auto& [name, op] : std::initializer_list<std::pair<const char*, Tensor (*)(In)>>{
           {"exp", Exp},
           {"log", Log},
           {"sqrt", Sqrt},
           {"sigmoid", Sigmoid},
           {"log_sigmoid", LogSigmoid},
           {"normal_cdf", NormalCdf},
           {"tanh", Tanh},
           {"absolute", Abs},
           {"gelu", [](In x) { return Gelu(x); }},
           {"softmax", Softmax},
           {"log_sum_exp", LogSumExp},
           {"tril", Tril},
           {"counts_above_levels", CountsAboveLevels}}) {
    m.def(name, [op = op](In x) { return op(Fp32(x)); });
  }
  m.def("maximum", [](In x, double floor) { return Maximum(x, floor); });
  m.def("total", [](In x, int axis) { return Sum(Floats(x), axis); });
  m.def("largest", [](In x, int axis) { return Largest(Fp32(x), axis); });
  m.def("cumulative_sum", &CumulativeSum);
  m.def("top_k_mask", [](In x, int64_t k, int axis) {
    return axis == 0 ? TopKMaskOfColumns(x, k) : TopKMask(x, k);
  });
  m.def("matmul", [](In a, bool transpose_a, In b, bool transpose_b) {
    STARMOE_CHECK(Floats(a).shape().size() == 2 && Floats(b).shape().size() == 2,
                  "a matmul takes vectors and matrices");
    return MatMul(Floats(a), Beside(a, b), Transposed{transpose_a}, Transposed{transpose_b});
  });
  m.def("sum_over_ranks", [](const std::vector<Tensor>& tensors) {
    for (In x : tensors) KeepGradients::Check(Fp32(x), "sum_over_ranks", "it is for statistics");
    const nb::gil_scoped_release no_gil;
    return SumOverRanks(tensors);
  });
}

void AddRearranging(nb::module_& m) {
  m.def("reshape",
        [](In x, const Extents& shape) { return Reshape(Floats(x), CheckedShape(shape)); });
  m.def("slice_rows", &SliceRows);
  m.def("slice_columns", &SliceColumns);
  m.def("concatenate", [](const std::vector<Tensor>& parts, int axis) {
    for (In part : parts) Beside(parts[0], part);
    return Concatenate(parts, axis);
  });
  const nb::class_<Held<Sorted>> order(m, "Order");
  m.def("sort", [](In x) {
    const Sorted sorted = Sort(Fp32(x));
    return std::pair(sorted.values, Lend(x.device(), sorted));
  });
  m.def("unsort",
        [](const Held<Sorted>& sorted, In x) { return sorted->Unsort(Beside(sorted->values, x)); });
}

}  // namespace

void AddTensorOps(nb::module_& module) {
  const nb::class_<Held<Tensor>> held(module, "HeldTensor");
  AddCreation(module);
  AddArithmetic(module);
  AddRearranging(module);
}

}  // namespace starmoe::python
