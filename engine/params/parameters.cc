#include "engine/params/parameters.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/tensor/gradient.h"

namespace starmoe {
namespace {

// Tensors start at multiples of this many elements, as cuBLASLt's fastest kernels assume.
constexpr int64_t kAlignment = 128;

// This many elements are beyond any machine, yet no count of their bytes overflows.
constexpr int64_t kMostElements = int64_t{1} << 54;

// Among several ranks a bucket is closed at this size, so that its reduction can start early.
constexpr int64_t kFullBucket = 1 << 21;

}  // namespace

Part Parameters::Bucket::PartOf(const Member& member, const Tensor& shard) const {
  const auto in_shard = [&](int64_t i) {
    return std::clamp<int64_t>(i - shard_offset, 0, shard.size());
  };
  const int64_t begin = in_shard(member.offset),
                end = in_shard(member.offset + member.value.size());
  if (begin == end) return {shard.Slice(0, {0}), member.info.shape, 0};
  const Shape shape =
      end - begin == ElementCount(member.info.shape) ? member.info.shape : Shape{end - begin};
  return {shard.Slice(begin, shape), member.info.shape,
          member.first + shard_offset + begin - member.offset};
}

Tensor Parameters::Declare(ParameterInfo info, DType dtype, Initializer initializer) {
  if (ElementCount(info.shape) > kMostElements - trained_count_) {
    Fail(ErrorCode::kResourceExhausted, "no machine has the memory for this model: {} is {}",
         info.name, ToString(info.shape));
  }
  const bool is_new = names_.insert(info.name).second;
  STARMOE_CHECK(is_new, "{} is declared twice", info.name);
  const Mesh& mesh = device_.mesh();
  const bool by_expert = info.role == Role::kExpert;
  Shape own = info.shape;
  if (by_expert) {
    STARMOE_CHECK(own[0] % mesh.expert_ranks == 0, "{} is {}", info.name, ToString(own));
    own[0] /= mesh.expert_ranks;
  }
  Tensor value = Tensor::Unbound(device_, own, dtype);
  if (info.trains) {
    value.set_gradient(std::make_shared<Gradient>(value));
    trained_count_ += ElementCount(info.shape);
  }
  const int64_t first = by_expert ? mesh.Index(Peers::kExperts) * value.size() : 0;
  declared_.push_back({std::move(info), value, std::move(initializer), first});
  return value;
}

void Parameters::AddToBucket(Member& member) {
  const Mesh& mesh = device_.mesh();
  const bool by_expert = member.info.role == Role::kExpert;
  const Bucket kind{member.value.dtype(), member.info.group,
                    by_expert ? mesh.Canonical(Peers::kReplicas) : Peers::kAll};
  const auto open = std::ranges::find_if(buckets_, [&](const Bucket& b) {
    const bool has_room = b.size < kFullBucket || mesh.ranks == 1;
    return b.dtype == kind.dtype && b.group == kind.group && b.holders == kind.holders && has_room;
  });
  Bucket& bucket = open != buckets_.end() ? *open : buckets_.emplace_back(kind);
  member.offset = bucket.size;
  bucket.members.push_back(member);
  bucket.size += RoundUp(member.value.size(), kAlignment);
}

void Parameters::Allocate(Use use, const std::function<int64_t(const ParameterInfo&)>& group_of) {
  for (Member& member : declared_) {
    if (group_of) member.info.group = group_of(member.info);
    member.info.trains ? AddToBucket(member) : member.value.Bind(member.value.EmptyLike());
  }
  const Mesh& mesh = device_.mesh();
  for (Bucket& bucket : buckets_) {
    bucket.size = RoundUp(bucket.size, kAlignment * mesh.Size(bucket.holders));
    const Shape flat = {bucket.size}, shard = {bucket.size / mesh.Size(bucket.holders)};
    bucket.shard_offset = mesh.Index(bucket.holders) * shard[0];
    const bool is_fp32 = bucket.dtype == DType::kF32;
    bucket.values =
        is_fp32 ? Tensor::Full(device_, flat, 0) : Tensor::Empty(device_, flat, bucket.dtype);
    bucket.masters = is_fp32 || use == Use::kInference
                         ? bucket.values.Slice(bucket.shard_offset, shard)
                         : Tensor::Full(device_, shard, 0);
    if (use == Use::kTraining) bucket.gradients = Tensor::Full(device_, flat, 0);
    for (const Member& member : bucket.members) {
      const Tensor& value = member.value;
      value.Bind(bucket.values.Slice(member.offset, value.shape()));
      if (!bucket.gradients) continue;
      value.gradient()->KeepIn(bucket.gradients.Slice(member.offset, value.shape()));
    }
  }
}

void Parameters::Initialize(uint64_t seed, const NamedParts& loaded) {
  const NamedParts stored = Stored();
  std::vector<float> values;
  for (const Member& member : declared_) {
    const Part& part = stored.at(member.info.name);
    if (loaded.contains(member.info.name) || part.values.size() == 0) continue;
    values.resize(ElementCount(part.whole));
    member.initializer(Random(seed, member.info.name), part.whole, values);
    part.values.Upload(std::span(values).subspan(part.first, part.values.size()));
  }
  RoundMasters();
}

NamedParts Parameters::Stored() const {
  NamedParts stored;
  for (const Member& member : declared_) {
    if (member.info.trains) continue;
    (stored[member.info.name] = member.value).is_copy = !device_.mesh().leads();
  }
  for (const Bucket& bucket : buckets_) {
    for (const Member& member : bucket.members) {
      stored[member.info.name] = bucket.PartOf(member, bucket.masters);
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
      STARMOE_CHECK(!gradient.Take(), "an op that uses {} did not call NoteUse", member.info.name);
    }
  }
  device_.communicator().FinishReductions();
}

Tensor Parameters::SquaredGradients() const {
  Tensor total = Tensor::Full(device_, {}, 0);
  for (const Bucket& bucket : buckets_) {
    device_.backend().optimizer().AddSquares(bucket.ShardOf(bucket.gradients).view(), total.view());
  }
  return total;
}

Scope Scope::Child(std::string_view name) const {
  Scope child = *this;
  child.prefix_ += fmt::format("{}.", name);
  return child;
}

Scope Scope::Layer(int64_t layer) const {
  Scope child = Child(fmt::format("layers.{}", layer));
  child.layer_ = layer;
  return child;
}

Scope Scope::As(Role role) const {
  Scope same = *this;
  same.role_ = role;
  return same;
}

Tensor Scope::Declare(std::string_view name, const Shape& shape, DType dtype, bool trains,
                      Initializer initializer) const {
  return parameters_->Declare({prefix_ + std::string(name), shape, role_, layer_, trains}, dtype,
                              std::move(initializer));
}

}  // namespace starmoe
