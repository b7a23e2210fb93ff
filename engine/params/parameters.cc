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

// Among several ranks a bucket is closed at this size, so that its reduction can start early.
constexpr int64_t kFullBucket = 1 << 21;

}  // namespace

Part Parameters::Bucket::PartOf(const Member& member, const Tensor& shard) const {
  const auto in_shard = [&](int64_t i) {
    return std::clamp<int64_t>(i - shard_first, 0, shard.size());
  };
  const int64_t begin = in_shard(member.offset),
                end = in_shard(member.offset + member.value.size());
  if (begin == end) return {shard.Slice(0, {0}), member.whole, 0};
  const Shape shape = end - begin == ElementCount(member.whole) ? member.whole : Shape{end - begin};
  return {shard.Slice(begin, shape), member.whole,
          member.first + shard_first + begin - member.offset};
}

void Parameters::Declare(const std::string& name, const Shape& shape, Initializer initializer) {
  if (ElementCount(shape) > kMostElements - trained_count_) {
    Fail(ErrorCode::kResourceExhausted, "no machine has the memory for this model: {} is {}", name,
         ToString(shape));
  }
  const bool is_new = initializers_.emplace(name, std::move(initializer)).second;
  STARMOE_CHECK(is_new, "{} is declared twice", name);
}

Parameters::Bucket& Parameters::OpenBucket(DType dtype, bool decays, Peers holders) {
  const auto bucket = std::ranges::find_if(buckets_, [&](const Bucket& b) {
    const bool has_room = b.size < kFullBucket || device_.mesh().ranks == 1;
    return b.dtype == dtype && b.decays == decays && b.holders == holders && has_room;
  });
  return bucket != buckets_.end() ? *bucket : buckets_.emplace_back(Bucket{dtype, decays, holders});
}

Tensor Parameters::DeclareTrained(const std::string& name, const Shape& shape, DType dtype,
                                  Initializer initializer, bool by_expert) {
  Declare(name, shape, std::move(initializer));
  const Mesh& mesh = device_.mesh();
  Shape own = shape;
  if (by_expert) {
    STARMOE_CHECK(shape[0] % mesh.expert_ranks == 0, "{} is {}", name, ToString(shape));
    own[0] /= mesh.expert_ranks;
  }
  Tensor value = Tensor::Unbound(device_, own, dtype);
  value.set_gradient(std::make_shared<Gradient>(value));
  Bucket& bucket = OpenBucket(dtype, /*decays=*/shape.size() > (by_expert ? 2 : 1),
                              by_expert ? mesh.Canonical(Peers::kReplicas) : Peers::kAll);
  const int64_t first = by_expert ? mesh.Index(Peers::kExperts) * value.size() : 0;
  bucket.members.push_back({name, value, bucket.size, shape, first});
  bucket.size += RoundUp(value.size(), kAlignment);
  trained_count_ += ElementCount(shape);
  return value;
}

Tensor Parameters::DeclareState(const std::string& name, Shape shape, Initializer initializer) {
  Declare(name, shape, std::move(initializer));
  return states_[name] = Tensor::Unbound(device_, std::move(shape), DType::kF32);
}

void Parameters::Allocate(Use use) {
  const Mesh& mesh = device_.mesh();
  for (Bucket& bucket : buckets_) {
    bucket.size = RoundUp(bucket.size, kAlignment * mesh.Size(bucket.holders));
    const Shape flat = {bucket.size}, shard = {bucket.size / mesh.Size(bucket.holders)};
    bucket.shard_first = mesh.Index(bucket.holders) * shard[0];
    const bool is_fp32 = bucket.dtype == DType::kF32;
    bucket.values =
        is_fp32 ? Tensor::Full(device_, flat, 0) : Tensor::Empty(device_, flat, bucket.dtype);
    bucket.masters = is_fp32 || use == Use::kInference
                         ? bucket.values.Slice(bucket.shard_first, shard)
                         : Tensor::Full(device_, shard, 0);
    if (use == Use::kTraining) bucket.gradients = Tensor::Full(device_, flat, 0);
    for (const Member& member : bucket.members) {
      const Tensor& value = member.value;
      value.Bind(bucket.values.Slice(member.offset, value.shape()));
      if (!bucket.gradients) continue;
      value.gradient()->KeepIn(bucket.gradients.Slice(member.offset, value.shape()));
    }
  }
  for (const auto& [name, state] : states_) state.Bind(state.EmptyLike());
}

void Parameters::Initialize(uint64_t seed, const NamedParts& loaded) {
  std::vector<float> values;
  for (const auto& [name, part] : Stored()) {
    if (loaded.contains(name) || part.values.size() == 0) continue;
    values.resize(ElementCount(part.whole));
    initializers_.at(name)(Random(seed, name), part.whole, values);
    part.values.Upload(std::span(values).subspan(part.first, part.values.size()));
  }
  RoundMasters();
}

NamedParts Parameters::Stored() const {
  NamedParts stored;
  for (const auto& [name, state] : states_)
    (stored[name] = state).is_copy = !device_.mesh().leads();
  for (const Bucket& bucket : buckets_) {
    for (const Member& member : bucket.members) {
      stored[member.name] = bucket.PartOf(member, bucket.masters);
    }
  }
  return stored;
}

void Parameters::RoundMasters() {
  for (const Bucket& bucket : buckets_) {
    if (bucket.masters.dtype() != bucket.dtype)
      bucket.ShardOf(bucket.values).Assign(bucket.masters);
  }
  GatherValues();
}

void Parameters::GatherValues() const {
  for (const Bucket& bucket : buckets_) {
    device_.communicator().AllGather(bucket.holders, bucket.ShardOf(bucket.values).view(),
                                     bucket.values.view());
  }
}

// Every rank's tape has the same steps, so all start their reductions in the same order.
void Parameters::ExpectLastPass() {
  for (const Bucket& bucket : buckets_) {
    const auto waiting = std::make_shared<size_t>(bucket.members.size());
    for (const Member& member : bucket.members) {
      Gradient* gradient = member.value.gradient().get();
      gradient->WhenComplete([this, &bucket, gradient, waiting] {
        gradient->OpenForAdding();
        gradient->Take();
        if (--*waiting > 0) return;
        device_.communicator().StartReduceScatter(bucket.holders, bucket.gradients.view());
      });
    }
  }
}

void Parameters::FinishGradients() {
  for (const Bucket& bucket : buckets_) {
    for (const Member& member : bucket.members) {
      Gradient& gradient = *member.value.gradient();
      if (const auto unused = gradient.TakeWhenComplete()) unused();
      STARMOE_CHECK(!gradient.Take(), "an op that uses {} did not call NoteUse", member.name);
    }
  }
  device_.communicator().FinishReductions();
}

Tensor Scope::Weight(std::string_view name, const Shape& shape, Initializer initializer) const {
  return parameters_.DeclareTrained(NameOf(name), shape, parameters_.compute_type(),
                                    std::move(initializer));
}

Tensor Scope::ExpertWeights(std::string_view name, const Shape& shape,
                            Initializer initializer) const {
  return parameters_.DeclareTrained(NameOf(name), shape, parameters_.compute_type(),
                                    std::move(initializer), /*by_expert=*/true);
}

Tensor Scope::Parameter(std::string_view name, const Shape& shape, Initializer initializer) const {
  return parameters_.DeclareTrained(NameOf(name), shape, DType::kF32, std::move(initializer));
}

Tensor Scope::ExpertParameters(std::string_view name, const Shape& shape,
                               Initializer initializer) const {
  return parameters_.DeclareTrained(NameOf(name), shape, DType::kF32, std::move(initializer),
                                    /*by_expert=*/true);
}

Tensor Scope::State(std::string_view name, Shape shape, Initializer initializer) const {
  return parameters_.DeclareState(NameOf(name), std::move(shape), std::move(initializer));
}

}  // namespace starmoe
