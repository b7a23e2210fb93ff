#include "engine/selftest/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <utility>

#include "engine/base/error.h"
#include "engine/reference/elements.h"

namespace starmoe::selftest {
namespace {

constexpr int64_t kRedZoneElements = 256;

// Repeated, this is a NaN in both float types, so a stray read spoils the result.
constexpr std::byte kFiller{0xff};

float Rounded(DType dtype, float value) {
  return dtype == DType::kBF16 ? static_cast<float>(BF16(value)) : value;
}

double Element(std::vector<std::byte>& memory, DType dtype, int64_t index) {
  return reference::Get(View::Of(memory.data(), dtype, 1, index + 1), 0, index);
}

double ShareOfTolerance(double actual, double expected, DType dtype, Tolerance tolerance) {
  if (std::isnan(actual) && std::isnan(expected)) return 0;
  const bool exact = tolerance.relative == 0 && tolerance.absolute == 0;
  if (exact || !std::isfinite(expected) || !std::isfinite(actual)) {
    return actual == Rounded(dtype, static_cast<float>(expected)) ? 0 : kInfinity;
  }
  // Devices may flush subnormal numbers to zero.
  const double allowed = tolerance.relative * std::abs(expected) + tolerance.absolute +
                         std::numeric_limits<float>::min();
  const double half_step = dtype == DType::kBF16
                               ? std::ldexp(kBf16Rounding, std::ilogb(std::abs(expected) + allowed))
                               : 0;
  return std::max(0.0, std::abs(actual - expected) - half_step) / allowed;
}

// `offset` counts elements from the start of the view.
std::string Place(View view, int64_t offset) {
  if (offset < 0) return fmt::format("{} before its start", -offset);
  if (offset >= view.rows * view.stride) {
    return fmt::format("{} after its end", offset - view.rows * view.stride + 1);
  }
  return fmt::format("[{},{}]", offset / view.stride, offset % view.stride);
}

}  // namespace

void Matrix::Poison(int64_t first_row, int64_t count) {
  std::fill_n(values.begin() + first_row * cols, count * cols, kNaN);
}

Trial::Trial(Backend& backend, const KernelCase& kernel_case, Options options)
    : backend_(backend),
      precision_(kernel_case.precision),
      options_(options),
      random_(0, kernel_case.name) {}

float Trial::Draw(float low, float high) { return low + (high - low) * random_.Uniform(draws_++); }

int64_t Trial::DrawIndex(int64_t count) { return random_.Bits(draws_++) % count; }

Matrix Trial::Uniform(DType dtype, int64_t rows, int64_t cols, float low, float high) {
  Matrix matrix(dtype, rows, cols);
  for (float& value : matrix.values) value = Rounded(dtype, Draw(low, high));
  return matrix;
}

View Trial::Input(const Matrix& contents, int64_t gap) {
  const DType dtype =
      options_.widen && contents.dtype == DType::kBF16 ? DType::kF32 : contents.dtype;
  const int64_t first = kRedZoneElements + (buffers() == options_.unaligned_buffer ? 1 : 0);
  const int64_t stride = contents.cols + gap;
  const int64_t elements = first + contents.rows * stride + kRedZoneElements;
  const int64_t bytes = elements * SizeOf(dtype);
  const auto view_in = [&](void* memory) {
    return View{memory, dtype, contents.rows, contents.cols, stride}.Columns(first, contents.cols);
  };

  std::vector<std::byte> initial(bytes, kFiller);
  reference::Define(view_in(initial.data()), [&](int64_t i, int64_t j) {
    return Rounded(contents.dtype, contents.values[i * contents.cols + j]);
  });

  void* data = backend_.Allocate(bytes);
  if (data == nullptr) Fail(ErrorCode::kResourceExhausted, "cannot allocate {} bytes", bytes);
  std::shared_ptr<void> memory(data, [this, bytes](void* p) { backend_.Free(p, bytes); });
  backend_.Upload(initial.data(), data, bytes);
  buffers_.push_back({std::move(memory), std::move(initial), view_in(data), first,
                      std::vector<int>(elements, -1)});
  return view_in(data);
}

View Trial::Writable(View part, Tolerance tolerance) {
  for (Buffer& buffer : buffers_) {
    const auto offset =
        reinterpret_cast<uintptr_t>(part.data) - reinterpret_cast<uintptr_t>(buffer.memory.get());
    if (offset >= buffer.initial.size()) continue;
    const auto first = buffer.tolerance_of.begin() + offset / SizeOf(part.dtype);
    for (int64_t i = 0; i < part.rows; ++i) {
      std::fill_n(first + i * part.stride, part.cols, static_cast<int>(tolerances_.size()));
    }
    tolerances_.push_back(tolerance);
    return part;
  }
  Fail(ErrorCode::kInternal, "the view is part of no buffer");
}

View Trial::Output(DType dtype, int64_t rows, int64_t cols, Tolerance tolerance, Write write,
                   int64_t gap) {
  const float poison = dtype == DType::kI32 ? -0x1p30F : kNaN;
  const Matrix before =
      write == Write::kAdd ? Uniform(dtype, rows, cols) : Matrix(dtype, rows, cols, poison);
  return Writable(Input(before, gap), tolerance);
}

std::vector<std::byte> Trial::Download(const Buffer& buffer) const {
  std::vector<std::byte> contents(buffer.initial.size());
  backend_.Download(buffer.memory.get(), contents.data(), std::ssize(contents));
  return contents;
}

CaseResult Trial::CompareBuffer(int index, const Trial& expected) const {
  const Buffer& buffer = buffers_[index];
  const Buffer& model = expected.buffers_[index];
  std::vector<std::byte> contents = Download(buffer), model_contents = expected.Download(model);
  const View view = buffer.view;
  const int64_t size = SizeOf(view.dtype);
  const auto where = [&](int64_t i) {
    return fmt::format("buffer {} ({} {}x{}) at {}", index, Name(view.dtype), view.rows, view.cols,
                       Place(view, i - buffer.first));
  };

  CaseResult worst{true, 0, "exact"};
  for (int64_t i = 0; i < std::ssize(buffer.tolerance_of); ++i) {
    if (buffer.tolerance_of[i] < 0) {
      if (std::memcmp(&contents[i * size], &buffer.initial[i * size], size) == 0) continue;
      return {false, kInfinity, where(i) + " was overwritten"};
    }
    const double got = Element(contents, view.dtype, i);
    const double want = Element(model_contents, model.view.dtype, i - buffer.first + model.first);
    const double error =
        ShareOfTolerance(got, want, view.dtype, tolerances_[buffer.tolerance_of[i]]);
    if (error > worst.error) {
      worst = {error <= 1, error, fmt::format("{} is {:.9g} for {:.9g}", where(i), got, want)};
    }
  }
  return worst;
}

CaseResult Trial::Compare(const Trial& expected) const {
  CaseResult worst{true, 0, "exact"};
  for (int index = 0; index < buffers(); ++index) {
    CaseResult result = CompareBuffer(index, expected);
    if (result.error > worst.error) worst = std::move(result);
  }
  return worst;
}

}  // namespace starmoe::selftest
