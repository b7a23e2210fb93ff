#pragma once

// The parts of starmoe._core. starmoe/_core.pyi describes what they add.

#include <nanobind/ndarray.h>

#include <vector>

#include "tools/python/held.h"

namespace starmoe::python {

void AddTensorOps(nb::module_& module);
void AddRouters(nb::module_& module);
void AddModels(nb::module_& module);
void AddRuns(nb::module_& module);

// Turns a Python exception into an Error that the engine can pass on. If that Error reaches Python,
// it has the exception as its cause, or for a KeyboardInterrupt is the exception itself.
[[noreturn]] void FailWith(const nb::python_error& exception);

// Throws in that way if Ctrl-C was pressed. It takes the GIL.
void CheckSignals();

// Bytes that are not UTF-8, as in a path or a sample cut mid-character, are replaced.
inline nb::object Decoded(std::string_view text) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too.
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

template <typename T>
using ArrayIn = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

// The array owns the values, so it may outlive whatever computed them.
template <typename T>
nb::object AsArray(std::vector<T> values, const Shape& shape) {
  auto* owned = new std::vector<T>(std::move(values));
  const nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  const std::vector<size_t> extents(shape.begin(), shape.end());
  owned->reserve(1);  // NumPy wants memory even for no elements.
  return nb::ndarray<nb::numpy, T>(owned->data(), extents.size(), extents.data(), owner).cast();
}

}  // namespace starmoe::python
