#include <algorithm>

#include "engine/selftest/cases.h"

namespace starmoe::selftest {
namespace {

Matrix Scores(Trial& t, Extent e, bool hostile) {
  Matrix scores = t.Uniform(kF32, e.rows, e.cols);
  const float few[] = {kNaN, kNaN, -kInfinity, -kInfinity, -1, -0.0F, 0, kInfinity};
  for (int64_t i = 0; hostile && i < e.rows; ++i) {
    // Row 0 is all NaN; later rows draw on more of the values.
    for (int64_t j = 0; j < e.cols; ++j) scores(i, j) = few[t.DrawIndex(1 + i % 8)];
  }
  return scores;
}

void AddTopK(Cases& cases, Extent e, int64_t k, bool of_columns = false) {
  const std::string kernel = e.Named(of_columns ? "TopKOfColumns" : "TopK");
  for (const bool hostile : {false, true}) {
    const std::string name = fmt::format("{}_k{}{}", kernel, k, hostile ? "_ties" : "");
    cases.Add(name, kFp32 | e.variants, [=](Trial& t) {
      const View in = t.Input(Scores(t, e, hostile));
      const View mask = t.Output(kF32, e.rows, e.cols, kExact);
      of_columns ? t->routing().TopKOfColumns(in, k, mask) : t->routing().TopK(in, k, mask);
    });
  }
}

void AddSorting(Cases& cases, Extent e) {
  for (const bool hostile : {false, true}) {
    cases.Add(e.Named(hostile ? "RankColumns_ties" : "RankColumns"), kFp32 | e.variants,
              [=](Trial& t) {
                const View in = t.Input(Scores(t, e, hostile));
                const View order = t.Output(kI32, e.rows, e.cols, kExact);
                t->routing().RankColumns(in, order, t.Output(kI32, e.rows, e.cols, kExact));
              });
  }
  cases.Add(e.Named("GatherColumns"), kFp32 | e.variants, [=](Trial& t) {
    Matrix columns(kI32, e.rows, e.cols);
    for (float& column : columns.values) column = t.DrawIndex(e.cols);
    const View x = t.Input(t.Uniform(kF32, e.rows, e.cols)), index = t.Input(columns);
    t->routing().GatherColumns(x, index, t.Output(kF32, e.rows, e.cols, kExact));
  });
}

void AddCountAbove(Cases& cases, Extent e, int bins) {
  cases.Add(fmt::format("{}_bins{}", e.Named("CountAbove"), bins), kFp32 | e.variants,
            [=](Trial& t) {
              Matrix positions = t.Uniform(kF32, e.rows, e.cols, -2, bins + 2);
              const float edges[] = {kNaN, -kInfinity, kInfinity, 0, 1, static_cast<float>(bins)};
              if (positions.values.size() > std::size(edges))
                std::ranges::copy(edges, positions.values.begin());
              const View in = t.Input(positions);
              const Tolerance tolerance{.relative = PositiveSumError(e.rows)};
              t->routing().CountAbove(in, t.Output(kF32, e.cols, bins, tolerance));
            });
}

// Each pair is selected with the given chance, so tokens have differing numbers of experts.
struct Selection {
  const char* name;
  int64_t tokens, experts, width;
  float chance;
  int64_t spare_rows;
  std::vector<int64_t> idle_experts = {};
  unsigned variants = 0;

  // Any non-zero entry selects, whatever its size or sign.
  Matrix Mask(Trial& t) const {
    Matrix mask(kF32, tokens, experts);
    for (float& entry : mask.values) entry = t.Draw(0, 1) < chance ? t.Draw(-2, 2) : 0;
    for (int64_t token = 0; token < tokens; ++token) {
      for (const int64_t expert : idle_experts) mask(token, expert) = 0;
    }
    return mask;
  }
};

// What Combine and its backward read. Weights that are not selected are NaN.
struct Dispatch {
  Dispatch(Trial& t, const Selection& s)
      : row_of(kI32, s.tokens, s.experts, -1), weights(kF32, s.tokens, s.experts) {
    Matrix mask = s.Mask(t);
    for (int64_t expert = 0; expert < s.experts; ++expert) {
      for (int64_t token = 0; token < s.tokens; ++token) {
        if (mask(token, expert) == 0) continue;
        row_of(token, expert) = used_rows++;
        weights(token, expert) = t.Draw(-1, 1);
      }
    }
  }

  Matrix row_of, weights;
  int64_t used_rows = 0;
};

void AddBuildPlan(Cases& cases, const Selection& s) {
  cases.Add(fmt::format("BuildPlan_{}", s.name), kFp32 | s.variants, [=](Trial& t) {
    const Matrix mask = s.Mask(t);
    const int64_t pairs = s.tokens * s.experts - std::ranges::count(mask.values, 0.0F);
    const View in = t.Input(mask);
    t->routing().BuildPlan(in, {t.Output(kI32, 1, s.experts + 1, kExact),
                                t.Output(kI32, 1, pairs + s.spare_rows, kExact),
                                t.Output(kI32, s.tokens, s.experts, kExact)});
  });
}

void AddDispatch(Cases& cases, const Selection& s) {
  cases.Add(fmt::format("Dispatch_{}", s.name), kBothTypes | s.variants, [=](Trial& t) {
    const Dispatch d(t, s);
    const View x = t.Input(t.Uniform(t.dtype(), s.tokens, s.width)), row_of = t.Input(d.row_of);
    const View y = t.Input(Matrix(t.dtype(), d.used_rows + s.spare_rows, s.width));
    t.Writable(y.Rows(0, d.used_rows), kExact);
    t->routing().Dispatch(x, row_of, y);
  });
}

void AddCombine(Cases& cases, const Selection& s, bool weighted, Write write) {
  const std::string name =
      fmt::format("Combine_{}{}{}", s.name, weighted ? "" : "_unweighted", Suffix(write));
  cases.Add(name, kBothTypes | s.variants, [=](Trial& t) {
    const Dispatch d(t, s);
    Matrix rows = t.Uniform(t.dtype(), d.used_rows + s.spare_rows, s.width);
    rows.Poison(d.used_rows, s.spare_rows);
    const View x = t.Input(rows), row_of = t.Input(d.row_of);
    const View weights = weighted ? t.Input(d.weights) : View();
    const View y = t.Output(t.dtype(), s.tokens, s.width, SignedSum(s.experts), write);
    t->routing().Combine(x, row_of, weights, y, write);
  });
}

void AddCombineBackward(Cases& cases, const Selection& s, bool in_place) {
  const std::string name = fmt::format("CombineBackward_{}{}", s.name, in_place ? "_in_place" : "");
  cases.Add(name, kBothTypes | s.variants, [=](Trial& t) {
    const Dispatch d(t, s);
    const int64_t rows = d.used_rows + s.spare_rows;
    const View x = t.Input(t.Uniform(t.dtype(), rows, s.width));
    const View row_of = t.Input(d.row_of), weights = t.Input(d.weights);
    const View d_y = t.Input(t.Uniform(t.dtype(), s.tokens, s.width));
    const View d_x = in_place ? x : t.Input(Matrix(t.dtype(), rows, s.width));
    t.Writable(d_x.Rows(0, d.used_rows), kExact);
    const View d_weights = t.Output(kF32, s.tokens, s.experts, SignedSum(s.width));
    t->routing().CombineBackward(x, row_of, weights, d_y, d_x, d_weights);
  });
}

// `e` is the shape of the rows that are indexed into a table of `table_rows`.
void AddGatherAndScatter(Cases& cases, Extent e, int64_t table_rows) {
  const auto index_of = [=](Trial& t) {
    Matrix index(kI32, 1, e.rows);
    for (int64_t i = 0; i < e.rows; ++i) {
      index(0, i) = i % 5 == 2 || table_rows == 0 ? -1 : t.DrawIndex(table_rows);
    }
    return index;
  };
  const std::string table = fmt::format("_table{}", table_rows);
  for (const bool half : {false, true}) {
    const int64_t spare_rows = half ? e.rows / 2 : 0;
    const std::string name = e.Named(half ? "GatherRows_half" : "GatherRows") + table;
    cases.Add(name, kBothTypes | e.variants, [=](Trial& t) {
      const View x = t.Input(t.Uniform(t.dtype(), table_rows, e.cols));
      const View index = t.Input(index_of(t)), y = t.Input(Matrix(t.dtype(), e.rows, e.cols));
      t.Writable(y.Rows(0, e.rows - spare_rows), kExact);
      t->routing().GatherRows(x, index, y, t.UsedRows(e.rows, spare_rows));
    });
  }
  cases.Add(e.Named("ScatterAddRows") + table, kBothTypes | e.variants, [=](Trial& t) {
    Matrix index = index_of(t), rows = t.Uniform(t.dtype(), e.rows, e.cols);
    std::vector<int64_t> arrivals(table_rows);
    for (int64_t i = 0; i < e.rows; ++i) {
      if (index(0, i) == -1) {
        rows.Poison(i, 1);
      } else {
        ++arrivals[static_cast<int64_t>(index(0, i))];
      }
    }
    const View x = t.Input(rows), indices = t.Input(index);
    const View y = t.Output(kF32, table_rows, e.cols, kExact, Write::kAdd);
    for (int64_t i = 0; i < table_rows; ++i) t.Writable(y.Rows(i, 1), SignedSum(arrivals[i]));
    t->routing().ScatterAddRows(x, indices, y);
  });
}

}  // namespace

void AddRoutingCases(Cases& cases) {
  for (const int64_t k : {1, 2, 8}) AddTopK(cases, {33, 8, kUnaligned}, k);
  AddTopK(cases, {17, 5}, 3);
  AddTopK(cases, {9, 1}, 1);
  AddTopK(cases, {9, 64}, 6);
  AddTopK(cases, {8, 131}, 9);
  AddTopK(cases, {0, 8}, 2);
  AddTopK(cases, {4100, 256, kLarge}, 8);
  for (const int64_t k : {1, 9, 20, 33})
    AddTopK(cases, {33, 3, kUnaligned}, k, /*of_columns=*/true);
  AddTopK(cases, {1, 4}, 1, /*of_columns=*/true);
  AddTopK(cases, {700, 2}, 175, /*of_columns=*/true);
  AddTopK(cases, {9000, 2, kLarge}, 2251, /*of_columns=*/true);
  AddTopK(cases, {40, 300, kLarge}, 5, /*of_columns=*/true);

  for (const Extent e :
       {Extent{33, 8, kUnaligned}, {9, 1}, {9, 64}, {8, 131}, {0, 8}, {2100, 67, kLarge}}) {
    AddSorting(cases, e);
    AddCountAbove(cases, e, e.cols > 8 ? 5 : 70);
  }

  const Selection selections[] = {
      {"sparse", 37, 5, 13, 0.3F, 4},
      {"exact_fit", 9, 8, 64, 0.25F, 0, {}, kUnaligned},
      {"idle_experts", 300, 6, 8, 0.5F, 70, {0, 3, 5}},
      {"one_expert_takes_all", 129, 3, 24, 1, 0, {0, 2}},
      {"every_pair", 5, 4, 264, 1, 0},
      {"many_experts", 6, 131, 7, 0.1F, 1},
      {"no_pair", 7, 4, 8, 0, 3},
      {"no_tokens", 0, 4, 8, 1, 0},
      {"many_tokens", 4100, 8, 136, 0.25F, 300, {}, kLarge},
      {"many_of_both", 1100, 300, 19, 0.03F, 9, {}, kLarge},
  };
  for (const Selection& s : selections) {
    AddBuildPlan(cases, s);
    AddDispatch(cases, s);
    for (const bool flag : {false, true}) {
      AddCombine(cases, s, flag, Write::kReplace);
      AddCombine(cases, s, flag, Write::kAdd);
      AddCombineBackward(cases, s, flag);
    }
  }

  AddGatherAndScatter(cases, {37, 13}, 6);
  AddGatherAndScatter(cases, {9, 64, kUnaligned}, 20);
  AddGatherAndScatter(cases, {300, 8}, 1);
  AddGatherAndScatter(cases, {4, 264}, 3);
  AddGatherAndScatter(cases, {0, 8}, 3);
  AddGatherAndScatter(cases, {3, 8}, 0);
  AddGatherAndScatter(cases, {2100, 136, kLarge}, 50);
}

}  // namespace starmoe::selftest
