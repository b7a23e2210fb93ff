#include "tools/python/held.h"

#include <map>
#include <thread>
#include <unordered_set>

#include "engine/base/error.h"
#include "engine/tensor/device_factory.h"

namespace starmoe::python {
namespace {

struct Lender {
  std::unordered_set<Loan*> loans;

  // The device may be at work without the GIL, so other threads leave their values for its own to
  // free. The garbage collector can run on any.
  std::thread::id thread;
  std::vector<std::shared_ptr<void>> returned;
};

// It is never destroyed, since Python may drop objects after static destructors have run.
std::map<Device*, Lender>& Lenders() {
  static auto* lenders = new std::map<Device*, Lender>;
  return *lenders;
}

void TakeBackAll(Device* device) {
  const nb::gil_scoped_acquire gil;
  Lender& lender = Lenders().at(device);
  while (!lender.loans.empty()) (*lender.loans.begin())->End();
  Lenders().erase(device);
}

thread_local Device* current_device = nullptr;

}  // namespace

void RejectEndedLoan() {
  Reject("this belonged to a model or a call that has ended; keep a .numpy() copy instead");
}

Loan::Loan(Device& device, std::shared_ptr<void> value)
    : device_(&device), value_(std::move(value)) {
  const auto [entry, is_new] = Lenders().try_emplace(device_);
  if (is_new) device.BeforeDestruction([lending = device_] { TakeBackAll(lending); });
  Lender& lender = entry->second;
  lender.loans.insert(this);
  lender.thread = std::this_thread::get_id();
  lender.returned.clear();
}

void Loan::End() {
  if (device_ == nullptr) return;
  Lender& lender = Lenders()[std::exchange(device_, nullptr)];
  lender.loans.erase(this);
  if (lender.thread != std::this_thread::get_id()) lender.returned.push_back(std::move(value_));
  value_.reset();
}

Device& Loan::device() const {
  value();
  return *device_;
}

void* Loan::value() const {
  if (!value_) RejectEndedLoan();
  return value_.get();
}

CurrentDevice::CurrentDevice(Device& device) : outer_(std::exchange(current_device, &device)) {}
CurrentDevice::~CurrentDevice() { current_device = outer_; }

Device& CurrentDevice::Get() {
  if (current_device != nullptr) return *current_device;
  static auto* own = new Device(DeviceConfig{DeviceConfig::Kind::kCpu}.NewBackend());
  return *own;
}

nb::object Wrap(const Tensor& tensor) {
  static const nb::handle kClass =
      nb::object(nb::module_::import_("starmoe._tensor").attr("Tensor")).release();
  return tensor ? kClass(Lend(tensor.device(), tensor)) : nb::none();
}

// A tensor whose model has gone arrives empty, and is refused by the op that reads it.
// NOLINTNEXTLINE(bugprone-exception-escape): only a loan that has ended throws.
bool Unwrap(nb::handle object, Tensor& tensor) noexcept {
  const nb::object inner = nb::getattr(object, "_held", nb::none());
  Held<Tensor>* held = nullptr;
  if (inner.is_none() || !nb::try_cast(inner, held)) return false;
  tensor = held->has_ended() ? Tensor() : **held;
  return true;
}

}  // namespace starmoe::python
