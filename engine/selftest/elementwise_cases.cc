#include <utility>

#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

constexpr Extent kExtents[] = {{7, 13}, {3, 64, kUnaligned}, {5, 24}, {1, 1}, {0, 8},
                               {3, 0},  {1100, 531, kLarge}};

void AddCopy(Cases& cases, Extent e, int64_t from_gap, int64_t to_gap) {
  for (const DType to_type : {kF32, DType::kBF16}) {
    for (const Write write : {Write::kReplace, Write::kAdd}) {
      const std::string name = fmt::format("{}_gaps{}_{}{}_to_{}_from", e.Named("Copy"), from_gap,
                                           to_gap, Suffix(write), Name(to_type));
      cases.Add(name, kBothTypes | e.variants, [=](Trial& t) {
        Matrix values = t.Uniform(t.dtype(), e.rows, e.cols);
        if (e.cols > 4 && e.rows > 0) {
          values(0, 0) = 1 + 0x1p-8F;  // Ties, which round to even: down, and then up.
          values(0, 1) = 1 + 0x3p-8F;
          values(0, 2) = kNaN;
          values(0, 3) = -kInfinity;
        }
        const View from = t.Input(values, from_gap);
        t->elementwise().Copy(from, t.Output(to_type, e.rows, e.cols, kExact, write, to_gap),
                              write);
      });
    }
  }
}

void AddRepeatedRow(Cases& cases, Extent e) {
  cases.Add(e.Named("Copy_repeated_row"), kBothTypes | e.variants, [=](Trial& t) {
    const View row = t.Input(t.Uniform(kF32, 1, e.cols));
    t->elementwise().Copy({row.data, kF32, e.rows, e.cols, /*stride=*/0},
                          t.Output(t.dtype(), e.rows, e.cols, kExact, Write::kAdd), Write::kAdd);
  });
}

void AddAdd(Cases& cases, Extent e) {
  for (const std::string_view into : {"y", "a", "b"}) {
    cases.Add(e.Named(fmt::format("Add_into_{}", into)), kBothTypes | e.variants, [=](Trial& t) {
      const View a = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
      const View b = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
      const View y = into == "y" ? t.Output(t.dtype(), e.rows, e.cols, kExact)
                                 : t.Writable(into == "a" ? a : b, kExact);
      t->elementwise().Add(a, b, y);
    });
  }
}

// Gates lie within ±reach, and the rest within ±1.
void AddGatedUnit(Cases& cases, Extent e, int reach, int64_t spare_rows = 0, Glu glu = {},
                  const char* kind = "silu") {
  const int64_t used = e.rows - spare_rows;
  const auto gate_up_of = [=](Trial& t) {
    Matrix x = t.Uniform(t.dtype(), e.rows, 2 * e.cols);
    for (int64_t i = 0; i < e.rows; ++i) {
      for (int64_t j = 0; j < e.cols; ++j) x(i, j) *= reach;
    }
    return t.Input(x);
  };
  const auto named = [=](const char* kernel) {
    return fmt::format("{}_{}_reach{}_spare{}", e.Named(kernel), kind, reach, spare_rows);
  };
  // The absolute part allows for a sigmoid that underflows, or is subtracted from 1. Both grow with
  // the slope of its argument.
  const double steepness = glu.linear + 3.0 * glu.cubic * reach * reach;
  const Tolerance tolerance{ExpError(reach * steepness), 4 * kFp32Rounding * reach * steepness};
  cases.Add(named("GatedUnit"), kBothTypes | e.variants, [=](Trial& t) {
    const View gate_up = gate_up_of(t);
    const View y = t.Input(Matrix(t.dtype(), e.rows, e.cols));
    t.Writable(y.Rows(0, used), tolerance);
    t->elementwise().GatedUnit(glu, gate_up, y, t.UsedRows(e.rows, spare_rows));
  });
  for (const bool in_place : {false, true}) {
    const char* kernel = in_place ? "GatedUnitBackward_in_place" : "GatedUnitBackward";
    cases.Add(named(kernel), kBothTypes | e.variants, [=](Trial& t) {
      const View gate_up = gate_up_of(t);
      const View d_y = t.Input(t.Uniform(t.dtype(), e.rows, e.cols));
      const View d_gate_up = in_place ? gate_up : t.Input(Matrix(t.dtype(), e.rows, 2 * e.cols));
      t.Writable(d_gate_up.Rows(0, used), tolerance);
      t->elementwise().GatedUnitBackward(glu, gate_up, d_y, d_gate_up,
                                         t.UsedRows(e.rows, spare_rows));
    });
  }
}

void AddDraw(Cases& cases, Extent e) {
  for (const Distribution distribution : {Distribution::kUniform, Distribution::kNormal}) {
    const bool normal = distribution == Distribution::kNormal;
    cases.Add(e.Named(normal ? "Draw_normal" : "Draw_uniform"), kFp32 | e.variants, [=](Trial& t) {
      Matrix sequences(DType::kI32, 1, e.rows), positions(DType::kI32, 1, e.rows);
      for (float& sequence : sequences.values) sequence = t.DrawIndex(5);
      for (float& position : positions.values) position = t.DrawIndex(Noise::kMostPositions);
      const View sequence = t.Input(sequences), position = t.Input(positions);
      // The angle is good to 8 roundings, and the radius is below 6.
      const Tolerance tolerance =
          normal ? Tolerance{8 * kFp32Rounding, 48 * kFp32Rounding} : kExact;
      t->elementwise().Draw({Random(1, "noise", 2), distribution, int64_t{1} << 33}, sequence,
                            position, t.Output(kF32, e.rows, e.cols, tolerance));
    });
  }
}

void AddUnary(Cases& cases, Extent e) {
  struct Function {
    const char* name;
    UnaryOp op;
    float low, high, edge;
    double error;
  };
  const Function functions[] = {
      {"Unary_exp", UnaryOp::kExp, -10, 10, -kInfinity, ExpError(10)},
      {"Unary_log", UnaryOp::kLog, 0, 4, 0, 8 * kFp32Rounding},
      {"Unary_sqrt", UnaryOp::kSqrt, 0, 4, 0, 2 * kFp32Rounding},
      {"Unary_sigmoid", UnaryOp::kSigmoid, -10, 10, -200, ExpError(10)},
      {"Unary_log_sigmoid", UnaryOp::kLogSigmoid, -10, 10, -200, ExpError(10)},
      {"Unary_normal_cdf", UnaryOp::kNormalCdf, -4, 4, -200, ExpError(8)},
      {"Unary_tanh", UnaryOp::kTanh, -5, 5, 1e-10F, 16 * kFp32Rounding},
  };
  for (const Function& f : functions) {
    cases.Add(e.Named(f.name), kFp32 | e.variants, [=](Trial& t) {
      Matrix values = t.Uniform(kF32, e.rows, e.cols, f.low, f.high);
      if (values.values.size() > 2) {
        values.values.front() = f.edge;
        values.values.back() = 200;
      }
      const View x = t.Input(values);
      t->elementwise().Unary(f.op, x, t.Output(kF32, e.rows, e.cols, {.relative = f.error}));
    });
  }
}

// `into` is the operand that is also the output, or "y".
void AddBinary(Cases& cases, Extent a, Extent b, Extent y, std::string_view into = "y") {
  const std::pair<const char*, BinaryOp> operations[] = {
      {"add", BinaryOp::kAdd},           {"subtract", BinaryOp::kSubtract},
      {"multiply", BinaryOp::kMultiply}, {"divide", BinaryOp::kDivide},
      {"maximum", BinaryOp::kMaximum},   {"greater", BinaryOp::kGreater}};
  for (const auto& operation : operations) {
    const std::string name = b.Named(a.Named(fmt::format("Binary_{}", operation.first)));
    cases.Add(y.Named(fmt::format("{}_into_{}", name, into)), kFp32 | y.variants, [=](Trial& t) {
      Matrix left = t.Uniform(kF32, a.rows, a.cols), right = t.Uniform(kF32, b.rows, b.cols);
      if (y.rows > 0) left(0, 0) = right(0, 0);
      const View in_a = t.Input(left), in_b = t.Input(right);
      const View out = into == "y" ? t.Output(kF32, y.rows, y.cols, kExact)
                                   : t.Writable(into == "a" ? in_a : in_b, kExact);
      t->elementwise().Binary(operation.second, in_a, in_b, out);
    });
  }
}

void AddBinaries(Cases& cases) {
  const Extent full{7, 13}, row{1, 13}, column{7, 1}, scalar{1, 1};
  for (const Extent other : {row, column, scalar}) {
    AddBinary(cases, full, other, full, "a");
    AddBinary(cases, other, full, full, "b");
  }
  AddBinary(cases, full, full, full);
  AddBinary(cases, row, column, full);
  AddBinary(cases, scalar, row, row);
  AddBinary(cases, scalar, column, column);
  AddBinary(cases, column, column, column);
  AddBinary(cases, scalar, scalar, scalar);
  AddBinary(cases, scalar, row, full);
  AddBinary(cases, {8, 1}, {8, 8}, {8, 8, kUnaligned});
  AddBinary(cases, {0, 8}, {1, 8}, {0, 8});
  AddBinary(cases, {4100, 67}, {4100, 1}, {4100, 67, kLarge});
}

void AddReduce(Cases& cases, Extent x, Extent y) {
  cases.Add(y.Named(x.Named("Reduce_sum")), kFp32 | x.variants, [=](Trial& t) {
    const View in = t.Input(t.Uniform(kF32, x.rows, x.cols));
    const int64_t terms = in.size() / (y.rows * y.cols);
    t->elementwise().Reduce(ReduceOp::kSum, in, t.Output(kF32, y.rows, y.cols, SignedSum(terms)));
  });
  cases.Add(y.Named(x.Named("Reduce_max")), kFp32 | x.variants, [=](Trial& t) {
    const View in = t.Input(t.Uniform(kF32, x.rows, x.cols, -3, -1));  // Starting at 0 fails.
    t->elementwise().Reduce(ReduceOp::kMax, in, t.Output(kF32, y.rows, y.cols, kExact));
  });
}

void AddSoftmax(Cases& cases, Extent e, int reach) {
  cases.Add(fmt::format("{}_reach{}", e.Named("Softmax"), reach), kFp32 | e.variants,
            [=](Trial& t) {
              Matrix logits = t.Uniform(kF32, e.rows, e.cols, -reach, reach);
              if (e.rows > 1 && e.cols > 1) logits(1, 0) = -kInfinity;
              const double error = ExpError(2 * reach) + PositiveSumError(e.cols);
              const View x = t.Input(logits);
              const View y = t.Output(kF32, e.rows, e.cols, {.relative = error});
              t->elementwise().Softmax(x, y, t.Output(kF32, e.rows, 1, {.absolute = error}));
            });
}

void AddCumulativeSum(Cases& cases, Extent e) {
  for (const Scan scan : {Scan{0, false}, {0, true}, {1, false}, {1, true}}) {
    const std::string name = fmt::format("{}_axis{}{}", e.Named("CumulativeSum"), scan.axis,
                                         scan.reversed ? "_reversed" : "");
    cases.Add(name, kFp32 | e.variants, [=](Trial& t) {
      const View x = t.Input(t.Uniform(kF32, e.rows, e.cols));
      const Tolerance tolerance = SignedSum(scan.axis == 0 ? e.rows : e.cols);
      t->elementwise().CumulativeSum(scan, x, t.Output(kF32, e.rows, e.cols, tolerance));
    });
  }
}

}  // namespace

void AddElementwiseCases(Cases& cases) {
  for (const Extent e : kExtents) {
    AddCopy(cases, e, 0, 0);
    AddRepeatedRow(cases, e);
    AddAdd(cases, e);
    AddGatedUnit(cases, e, 8);
    AddDraw(cases, e);
    AddUnary(cases, e);
    cases.Add(e.Named("Fill"), kFp32 | e.variants, [=](Trial& t) {
      t->elementwise().Fill(t.Output(kF32, e.rows, e.cols, kExact), -0.3F);
    });
  }
  AddCopy(cases, {5, 16}, 3, 0);
  AddCopy(cases, {5, 16}, 0, 5);
  AddCopy(cases, {5, 64}, 8, 24);
  AddCopy(cases, {9, 1}, 2, 1);
  AddGatedUnit(cases, {5, 24}, 128);
  for (const int64_t spare_rows : {3, 7}) AddGatedUnit(cases, {7, 24}, 8, spare_rows);
  for (const Extent e : {Extent{7, 13}, {5, 64, kUnaligned}}) {
    AddGatedUnit(cases, e, 6, 0, Glu::TanhGelu(), "gelu");
    AddGatedUnit(cases, e, 2, 0, Glu::Clamped(0.75F), "clamped");
    AddGatedUnit(cases, e, 8, 0, Glu::Sigmoid(), "sigmoid");
  }
  AddBinaries(cases);
  for (const Extent x :
       {Extent{7, 13}, {8, 8, kUnaligned}, {300, 5}, {3, 300}, {4100, 67, kLarge}}) {
    for (const Extent y : {Extent{x.rows, 1}, {1, x.cols}, {1, 1}}) AddReduce(cases, x, y);
  }
  for (const Extent x : {Extent{1, 9}, {9, 1}}) {
    for (const Extent y : {x, {1, 1}}) AddReduce(cases, x, y);
  }
  for (const Extent e :
       {Extent{7, 13}, {5, 8, kUnaligned}, {3, 1}, {2, 300}, {0, 8}, {4100, 64, kLarge}}) {
    AddSoftmax(cases, e, 4);
    AddSoftmax(cases, e, 200);
  }
  for (const Extent e : {Extent{7, 13}, {33, 70, kUnaligned}, {1, 1}, {0, 8}, {700, 67, kLarge}})
    AddCumulativeSum(cases, e);
  for (const Extent e : {Extent{8, 8, kUnaligned}, {5, 9}, {9, 5}, {1, 1}, {0, 0}, {67, 67}}) {
    cases.Add(e.Named("Tril"), kFp32 | e.variants, [=](Trial& t) {
      const View x = t.Input(t.Uniform(kF32, e.rows, e.cols));
      t->elementwise().Tril(x, t.Output(kF32, e.rows, e.cols, kExact));
    });
  }
}

}  // namespace starmoe::selftest
