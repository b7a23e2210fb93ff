#include <cmath>
#include <numbers>
#include <vector>

#include "engine/reference/elements.h"
#include "engine/reference/kernel_sets.h"

namespace starmoe::reference {
namespace {

double NormalDensity(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }

// What dropout multiplies an element by.
double DropoutFactor(const DropoutMask& mask, int64_t row, int64_t element) {
  if (mask.rate == 0) return 1;
  const bool kept = RowKey::Of(mask.keys.Row<float>(row)).Keeps(element, mask.rate);
  return kept ? 1 / (1.0 - mask.rate) : 0;
}

// Sets y[i,j] to formula(x[i,j] + bias, dropout's factor, i, j) for the rows of every group.
template <typename Formula>
void DefineAfter(View x, const Epilogue& epilogue, View y, Formula formula) {
  const View offsets = epilogue.offsets;
  for (int64_t g = 0; g < (offsets ? offsets.cols - 1 : 1); ++g) {
    Define(RowsOfGroup(y, offsets, g), [&](int64_t within, int64_t j) {
      const int64_t i = within + (offsets ? Index(offsets, 0, g) : 0);
      const double bias = epilogue.bias ? Get(epilogue.bias, g, j) : 0;
      return formula(Get(x, i, j) + bias, DropoutFactor(epilogue.dropout, i, j), i, j);
    });
  }
}

class Encoder final : public EncoderKernels {
  void AddBias(View x, const Epilogue& epilogue, View residual) override {
    DefineAfter(x, epilogue, x, [&](double z, double factor, int64_t i, int64_t j) {
      return z * factor + (residual ? Get(residual, i, j) : 0);
    });
  }

  void SumRows(View x, View offsets, View sums, Write write) override {
    const auto over_rows = [&](int64_t g, int64_t j) {
      const View rows = RowsOfGroup(x, offsets, g);
      return Sum(rows.rows, [&](int64_t i) { return Get(rows, i, j); });
    };
    Define(sums, over_rows, write);
  }

  void Gelu(View x, const Epilogue& epilogue, DropPlace place, View y) override {
    DefineAfter(x, epilogue, y, [&](double z, double factor, int64_t, int64_t) {
      return z * factor * NormalCdf(place == DropPlace::kBefore ? z * factor : z);
    });
  }

  void GeluBackward(View x, const Epilogue& epilogue, DropPlace place, View d_y,
                    View d_x) override {
    DefineAfter(x, epilogue, d_x, [&](double z, double factor, int64_t i, int64_t j) {
      const double value = place == DropPlace::kBefore ? z * factor : z;
      return Get(d_y, i, j) * factor * (NormalCdf(value) + value * NormalDensity(value));
    });
  }

  void Dropout(View x, const DropoutMask& mask, DropUnit unit, View y, View used_rows) override {
    Define(y.Rows(0, RowsInUse(y.rows, used_rows)), [&](int64_t i, int64_t j) {
      const double factor = DropoutFactor(mask, i, unit == DropUnit::kRow ? 0 : j);
      return factor == 0 ? 0 : factor * Get(x, i, j);
    });
  }

  void ExtractPatches(View pixels, int64_t patch, const PixelScale& scale, View y) override {
    const int64_t across = pixels.cols / patch;
    Define(y, [&](int64_t i, int64_t j) {
      const int64_t channel = j / (patch * patch);
      const uint32_t pixel =
          Index(pixels, i / across * patch + j / patch % patch, i % across * patch + j % patch);
      const double byte = pixel >> 8 * channel & 0xffU;
      return byte * scale.scale[channel] + scale.shift[channel];
    });
  }
};

// One head of one sequence.
struct Head {
  const PackedShape& shape;
  int64_t index, first_row, length;

  View Of(View all) const {
    return all.Rows(first_row, length).Columns(index * shape.head_dim, shape.head_dim);
  }

  std::vector<double> Scores(const Qkv& in, int64_t i) const {
    std::vector<double> scores(length);
    for (int64_t j = 0; j < length; ++j) {
      scores[j] = Dot(Of(in.q), i, Of(in.k), j) / std::sqrt(shape.head_dim);
    }
    return scores;
  }

  double Factor(const DropoutMask& dropout, int64_t i, int64_t j) const {
    return DropoutFactor(dropout, first_row + i, j * shape.heads + index);
  }
};

std::vector<Head> HeadsOf(const PackedShape& shape) {
  std::vector<Head> heads;
  for (int64_t b = 0; b < shape.batch(); ++b) {
    const int64_t first = Index(shape.starts, 0, b), length = Index(shape.starts, 0, b + 1) - first;
    for (int64_t h = 0; h < shape.heads; ++h) heads.push_back({shape, h, first, length});
  }
  return heads;
}

}  // namespace

std::unique_ptr<EncoderKernels> NewEncoderKernels() { return std::make_unique<Encoder>(); }

void PackedAttention(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout, View out,
                     View log_sum_exp) {
  for (const Head& head : HeadsOf(shape)) {
    const View v = head.Of(in.v);
    for (int64_t i = 0; i < head.length; ++i) {
      std::vector<double> weights = head.Scores(in, i);
      const double normalizer = LogSumExp(weights);
      Set(log_sum_exp, 0, head.first_row * shape.heads + head.index * head.length + i, normalizer);
      for (int64_t j = 0; j < head.length; ++j) {
        weights[j] = std::exp(weights[j] - normalizer) * head.Factor(dropout, i, j);
      }
      Define(head.Of(out).Rows(i, 1), [&](int64_t, int64_t d) {
        return Sum(head.length, [&](int64_t j) { return weights[j] * Get(v, j, d); });
      });
    }
  }
}

void PackedAttentionBackward(const PackedShape& shape, const Qkv& in, const DropoutMask& dropout,
                             View d_out, const Qkv& d_in) {
  for (const Head& head : HeadsOf(shape)) {
    const int64_t n = head.length;
    const View q = head.Of(in.q), k = head.Of(in.k), v = head.Of(in.v), d_y = head.Of(d_out);
    std::vector<double> weights(n * n), d_products(n * n);  // [queries, keys]
    for (int64_t i = 0; i < n; ++i) {
      std::vector<double> p = head.Scores(in, i), d_p(n);
      const double normalizer = LogSumExp(p);
      for (int64_t j = 0; j < n; ++j) {
        p[j] = std::exp(p[j] - normalizer);
        weights[i * n + j] = p[j] * head.Factor(dropout, i, j);
        d_p[j] = Dot(d_y, i, v, j) * head.Factor(dropout, i, j);
      }
      const double mean_d_p = Sum(n, [&](int64_t j) { return p[j] * d_p[j]; });
      for (int64_t j = 0; j < n; ++j) {
        d_products[i * n + j] = p[j] * (d_p[j] - mean_d_p) / std::sqrt(shape.head_dim);
      }
    }
    Define(head.Of(d_in.q), [&](int64_t i, int64_t d) {
      return Sum(n, [&](int64_t j) { return d_products[i * n + j] * Get(k, j, d); });
    });
    Define(head.Of(d_in.k), [&](int64_t j, int64_t d) {
      return Sum(n, [&](int64_t i) { return d_products[i * n + j] * Get(q, i, d); });
    });
    Define(head.Of(d_in.v), [&](int64_t j, int64_t d) {
      return Sum(n, [&](int64_t i) { return weights[i * n + j] * Get(d_y, i, d); });
    });
  }
}

}  // namespace starmoe::reference
