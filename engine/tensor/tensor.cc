#include "engine/tensor/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "engine/tensor/tape.h"

namespace starmoe {

// A block from the allocator, or a window into another tensor's.
class Tensor::Storage {
 public:
  explicit Storage(Device& device) : device_(device) {}
  Storage(Device& device, int64_t bytes)
      : device_(device), data_(device.allocator().Allocate(bytes)), bytes_(bytes) {}
  ~Storage() {
    try {
      if (wait_) wait_();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device writes nothing more.
    }
    if (owns_block()) device_.allocator().Free(data_, bytes_);
  }
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  void Bind(const Tensor& memory) {
    STARMOE_CHECK(data_ == nullptr);
    data_ = memory.view().data;
    parent_ = memory.storage_;
  }

  void Await() {
    if (parent_) parent_->Await();
    if (wait_) std::exchange(wait_, nullptr)();
  }
  void AwaitLater(std::function<void()> wait) {
    Await();
    wait_ = std::move(wait);
  }

  Device& device() const { return device_; }
  void* data() const { return data_; }
  bool owns_block() const { return data_ != nullptr && parent_ == nullptr; }

 private:
  Device& device_;
  void* data_ = nullptr;
  int64_t bytes_ = 0;
  std::shared_ptr<Storage> parent_;
  std::function<void()> wait_;
};

namespace {

template <typename T>
std::vector<T> Download(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  tensor.backend().Download(tensor.view().data, values.data(), std::span(values).size_bytes());
  return values;
}

template <typename To, typename From>
std::vector<To> Converted(std::span<const From> values) {
  std::vector<To> converted(values.size());
  std::ranges::transform(values, converted.begin(), [](From value) { return To(value); });
  return converted;
}

}  // namespace

Tensor::Tensor(std::shared_ptr<Storage> storage, int64_t offset, Shape shape, DType dtype)
    : storage_(std::move(storage)), offset_(offset), shape_(std::move(shape)), dtype_(dtype) {}

Tensor Tensor::Empty(Device& device, Shape shape, DType dtype) {
  auto storage = std::make_shared<Storage>(device, ElementCount(shape) * SizeOf(dtype));
  return {std::move(storage), 0, std::move(shape), dtype};
}

Tensor Tensor::Full(Device& device, Shape shape, float value) {
  Tensor tensor = Empty(device, std::move(shape));
  device.backend().elementwise().Fill(tensor.view(), value);
  return tensor;
}

Tensor Tensor::FromFloats(Device& device, Shape shape, std::span<const float> values, DType dtype) {
  Tensor tensor = Empty(device, std::move(shape), dtype);
  tensor.Upload(values);
  return tensor;
}

Tensor Tensor::FromInts(Device& device, std::span<const int32_t> values) {
  Tensor tensor = Empty(device, {std::ssize(values)}, DType::kI32);
  device.backend().Upload(values.data(), tensor.view().data, values.size_bytes());
  return tensor;
}

Tensor Tensor::Unbound(Device& device, Shape shape, DType dtype) {
  return {std::make_shared<Storage>(device), 0, std::move(shape), dtype};
}

void Tensor::Bind(const Tensor& memory) const {
  STARMOE_CHECK(memory.size() == size() && memory.dtype() == dtype_);
  storage_->Bind(memory);
}

Device& Tensor::device() const {
  STARMOE_CHECK(storage_ != nullptr, "the tensor is empty");
  return storage_->device();
}

int64_t Tensor::rows() const {
  if (shape_.empty()) return 1;
  return std::accumulate(shape_.begin(), shape_.end() - 1, int64_t{1}, std::multiplies());
}

View Tensor::view() const {
  STARMOE_CHECK(storage_ != nullptr && storage_->data() != nullptr, "the tensor has no memory");
  storage_->Await();
  return View::Of(static_cast<std::byte*>(storage_->data()) + offset_ * SizeOf(dtype_), dtype_,
                  rows(), cols());
}

Tensor Tensor::Slice(int64_t first, Shape shape) const {
  STARMOE_CHECK(first >= 0 && first + ElementCount(shape) <= size(), "{} from element {} of {}",
                ToString(shape), first, ToString(shape_));
  KeepGradients::Check(*this, "Slice", "SliceRows, SliceColumns and Reshape keep it");
  return {storage_, offset_ + first, std::move(shape), dtype_};
}

void Tensor::AwaitBeforeUse(std::function<void()> wait) const {
  STARMOE_CHECK(storage_->owns_block());
  storage_->AwaitLater(std::move(wait));
}

bool Tensor::IsSoleOwner() const { return storage_.use_count() == 1 && storage_->owns_block(); }

void Tensor::Assign(const Tensor& other) const {
  STARMOE_CHECK(other.shape_ == shape_, "{} into {}", ToString(other.shape_), ToString(shape_));
  KeepGradients::Check(other, "Assign", "Concatenate keeps it");
  backend().elementwise().Copy(other.view(), view(), Write::kReplace);
}

void Tensor::Upload(std::span<const float> values) const {
  STARMOE_CHECK(std::ssize(values) == size());
  if (!IsBf16Float(dtype_)) return backend().Upload(values.data(), view().data, size() * 4);
  backend().Upload(Converted<BF16>(values).data(), view().data, size() * 2);
}

std::vector<float> Tensor::ToFloats() const {
  KeepGradients::Check(*this, "Reading values with ToFloats or Item", "tensor ops keep it");
  if (!IsBf16Float(dtype_)) return Download<float>(*this);
  return Converted<float, BF16>(Download<BF16>(*this));
}

std::vector<int32_t> Tensor::ToInts() const {
  STARMOE_CHECK(dtype_ == DType::kI32);
  return Download<int32_t>(*this);
}

float Tensor::Item() const {
  STARMOE_CHECK(size() == 1, "{} is not a single number", ToString(shape_));
  return ToFloats().front();
}

}  // namespace starmoe
