#pragma once

// What Python holds of a device. Python may keep an object for any time, but a tensor must not
// outlive its device, so each is taken back when the device goes. All of this needs the GIL.

#include <nanobind/nanobind.h>

#include <memory>

#include "engine/tensor/tensor.h"

namespace starmoe::python {

namespace nb = nanobind;

[[noreturn]] void RejectEndedLoan();

class Loan {
 public:
  Loan(Device& device, std::shared_ptr<void> value);
  ~Loan() { End(); }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  void End();
  bool has_ended() const { return !value_; }

  // These throw once the loan has ended.
  Device& device() const;
  void* value() const;

 private:
  Device* device_;
  std::shared_ptr<void> value_;
};

// Each T is a class of its own in Python.
template <typename T>
struct Held : Loan {
  Held(Device& device, T value) : Loan(device, std::make_shared<T>(std::move(value))) {}

  T& operator*() const { return *static_cast<T*>(value()); }
  T* operator->() const { return static_cast<T*>(value()); }
};

template <typename T>
nb::object Lend(Device& device, T value) {
  return nb::cast(new Held<T>(device, std::move(value)), nb::rv_policy::take_ownership);
}

// While it exists, the tensors that Python creates on this thread go to this device, and otherwise
// to a CPU of their own.
class CurrentDevice {
 public:
  explicit CurrentDevice(Device& device);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

  static Device& Get();

 private:
  Device* outer_;
};

// Python's starmoe.Tensor has a Held<Tensor> as `_held`. An empty tensor becomes None.
nb::object Wrap(const Tensor& tensor);
bool Unwrap(nb::handle object, Tensor& tensor) noexcept;

}  // namespace starmoe::python

// NOLINTBEGIN(readability-identifier-naming): nanobind fixes these names.
template <>
struct nanobind::detail::type_caster<starmoe::Tensor> {
  NB_TYPE_CASTER(starmoe::Tensor, const_name("Tensor"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    return starmoe::python::Unwrap(source, value);
  }
  static handle from_cpp(const starmoe::Tensor& tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    try {
      return starmoe::python::Wrap(tensor).release();
    } catch (python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return {};
  }
};
// NOLINTEND(readability-identifier-naming)
