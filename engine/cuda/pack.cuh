#pragma once

// Reading and writing runs of N elements in accesses of up to 16 bytes, as floats.

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "engine/backend/kernels.h"

namespace starmoe::cuda {

using Bf16 = __nv_bfloat16;

inline constexpr int kAccessBytes = 16;

// How many elements one access can move.
template <typename T>
inline constexpr int kWidest = kAccessBytes / sizeof(T);

// A View in the form that device code uses.
template <typename T>
struct Matrix {
  T* data;
  int64_t rows, cols, stride;

  Matrix(const View& view)  // Implicit, so that a launch takes views.
      : data(view.Row<T>()), rows(view.rows), cols(view.cols), stride(view.stride) {}

  __device__ T* At(int64_t row, int64_t col = 0) const { return data + row * stride + col; }
};

template <int N>
struct Floats {
  float values[N];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

// The type in which N elements move. The compiler would split a plain array of bf16.
template <typename T, int N>
struct Words {
  static constexpr int kBytes = N * sizeof(T);
  using Word = std::conditional_t<N == 1, T, std::conditional_t<kBytes == 8, uint2, uint4>>;
  static constexpr int kCount = kBytes / sizeof(Word);

  Word words[kCount];
};

__device__ inline float Widen(float value) { return value; }
__device__ inline float Widen(Bf16 value) { return __bfloat162float(value); }

__device__ inline void Narrow(float value, float& to) { to = value; }
__device__ inline void Narrow(float value, Bf16& to) { to = __float2bfloat16(value); }

template <int N, typename T>
__device__ Floats<N> Load(const T* from) {
  const auto words = *reinterpret_cast<const Words<T, N>*>(from);
  T elements[N];
  memcpy(static_cast<void*>(elements), &words, sizeof(words));
  Floats<N> result;
  for (int i = 0; i < N; ++i) result[i] = Widen(elements[i]);
  return result;
}

template <int N, typename T>
__device__ void Store(const Floats<N>& values, T* to) {
  if constexpr (N == 1) {
    Narrow(values[0], *to);
  } else {
    T elements[N];
    for (int i = 0; i < N; ++i) Narrow(values[i], elements[i]);
    Words<T, N> words;
    memcpy(&words, elements, sizeof(words));
    // An ordinary store, but one that the compiler does not split as it does some assignments.
    auto* target = reinterpret_cast<typename Words<T, N>::Word*>(to);
    for (int i = 0; i < words.kCount; ++i) __stwb(target + i, words.words[i]);
  }
}

// What a kernel adds its result to.
template <int N, typename T>
__device__ Floats<N> LoadIfAdding(const T* from, Write write) {
  return write == Write::kAdd ? Load<N>(from) : Floats<N>{};
}

// Whether every row of every view divides into aligned runs of `n` elements.
inline bool DividesIntoPacks(int n, std::initializer_list<View> views) {
  for (const View& view : views) {
    const int64_t bytes = n * SizeOf(view.dtype);
    const int64_t alignment = bytes < kAccessBytes ? bytes : kAccessBytes;
    if (reinterpret_cast<uintptr_t>(view.data) % alignment != 0 || view.cols % n != 0) return false;
    if (view.rows > 1 && view.stride * SizeOf(view.dtype) % alignment != 0) return false;
  }
  return true;
}

// Tags that hand a type or a width to a generic lambda.
template <typename T>
struct Type {};
template <int N>
struct Width {};

// Calls body(Type<T>()) for fp32 or bf16, and throws for any other type.
template <typename Body>
void WithType(DType dtype, Body body) {
  IsBf16Float(dtype) ? body(Type<Bf16>()) : body(Type<float>());
}

// Calls body(Width<N>()), with kWide if the views allow it and otherwise with 1.
template <int kWide, typename Body>
void WithWidth(std::initializer_list<View> views, Body body) {
  DividesIntoPacks(kWide, views) ? body(Width<kWide>()) : body(Width<1>());
}

// Calls body(Type<T>(), Width<N>()), with the type of the first view.
template <typename Body>
void WithPacks(std::initializer_list<View> views, Body body) {
  WithType(views.begin()->dtype, [&]<typename T>(Type<T> type) {
    WithWidth<kWidest<T>>(views, [&](auto width) { body(type, width); });
  });
}

// A contiguous view as one row, whose packs need not respect the old rows' ends.
inline View Flat(View view) { return View::Of(view.data, view.dtype, 1, view.size()); }

}  // namespace starmoe::cuda
