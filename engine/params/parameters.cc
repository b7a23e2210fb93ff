#include "engine/params/parameters.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/tensor/gradient.h"

namespace starmoe {
namespace {

// In elements: 256 bytes in bf16, which cuBLASLt's fastest kernels assume. The gaps stay zero.
constexpr int64_t kAlignment = 128;

// Far beyond any machine, and low enough that no count of bytes overflows.
constexpr int64_t kMostElements = int64_t{1} << 54;

}  // namespace

Tensor Parameters::Declare(const std::string& name, Shape shape, DType dtype,
                           Initializer initializer) {
  if (ElementCount(shape) > kMostElements - trained_count_) {
    Fail(ErrorCode::kResourceExhausted, "no machine has the memory for this model: {} is {}", name,
         ToString(shape));
  }
  const bool is_new = initializers_.emplace(name, std::move(initializer)).second;
  STARMOE_CHECK(is_new, "{} is declared twice", name);
  return Tensor::Unbound(device_, std::move(shape), dtype);
}

Tensor Parameters::DeclareTrained(const std::string& name, Shape shape, DType dtype,
                                  Initializer initializer) {
  Tensor value = Declare(name, std::move(shape), dtype, std::move(initializer));
  value.set_gradient(std::make_shared<Gradient>(value));
  const bool decays = value.shape().size() > 1;
  auto bucket = std::ranges::find_if(
      buckets_, [&](const Bucket& b) { return b.dtype == dtype && b.decays == decays; });
  if (bucket == buckets_.end()) bucket = buckets_.insert(bucket, Bucket{dtype, decays});
  bucket->members.push_back({name, value, bucket->size});
  bucket->size += RoundUp(value.size(), kAlignment);
  trained_count_ += value.size();
  return value;
}

Tensor Parameters::DeclareState(const std::string& name, Shape shape, Initializer initializer) {
  return states_[name] = Declare(name, std::move(shape), DType::kF32, std::move(initializer));
}

void Parameters::Allocate(Use use) {
  for (Bucket& bucket : buckets_) {
    const Shape flat = {bucket.size};
    if (use == Use::kInference) {
      bucket.masters = bucket.values = Tensor::Empty(device_, flat, bucket.dtype);
    } else {
      bucket.masters = Tensor::Full(device_, flat, 0);
      bucket.gradients = Tensor::Full(device_, flat, 0);
      bucket.values =
          bucket.dtype == DType::kF32 ? bucket.masters : Tensor::Empty(device_, flat, bucket.dtype);
    }
    for (const auto& [name, value, offset] : bucket.members) {
      value.Bind(bucket.values.Slice(offset, value.shape()));
      if (bucket.gradients) value.gradient()->KeepIn(bucket.gradients.Slice(offset, value.shape()));
    }
  }
  for (const auto& [name, state] : states_) state.Bind(state.EmptyLike());
}

void Parameters::Initialize(uint64_t seed, const NamedTensors& loaded) {
  std::vector<float> values;
  for (const auto& [name, tensor] : Stored()) {
    if (loaded.contains(name)) continue;
    values.resize(tensor.size());
    initializers_.at(name)(Random(seed, name), tensor.shape(), values);
    tensor.Upload(values);
  }
  RoundMasters();
}

NamedTensors Parameters::Stored() const {
  NamedTensors stored = states_;
  for (const Bucket& bucket : buckets_) {
    for (const auto& [name, value, offset] : bucket.members) {
      stored[name] = bucket.masters.Slice(offset, value.shape());
    }
  }
  return stored;
}

void Parameters::RoundMasters() {
  for (const Bucket& bucket : buckets_) {
    if (bucket.masters.dtype() != bucket.dtype) bucket.values.Assign(bucket.masters);
  }
}

void Parameters::FinishGradients() {
  for (const Bucket& bucket : buckets_) {
    for (const Member& member : bucket.members) {
      member.value.gradient()->OpenForAdding();
      member.value.gradient()->Take();
    }
  }
}

Tensor Scope::Weight(std::string_view name, Shape shape, Initializer initializer) const {
  return parameters_.DeclareTrained(NameOf(name), std::move(shape), parameters_.compute_type(),
                                    std::move(initializer));
}

Tensor Scope::Parameter(std::string_view name, Shape shape, Initializer initializer) const {
  return parameters_.DeclareTrained(NameOf(name), std::move(shape), DType::kF32,
                                    std::move(initializer));
}

Tensor Scope::State(std::string_view name, Shape shape, Initializer initializer) const {
  return parameters_.DeclareState(NameOf(name), std::move(shape), std::move(initializer));
}

}  // namespace starmoe
