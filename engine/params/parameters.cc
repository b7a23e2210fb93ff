#include "engine/params/parameters.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <numeric>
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

// Members and shards start at multiples of this.
int64_t GranuleOf(const Parameters::Bucket& bucket) {
  return bucket.group.whole_matrices ? ElementCount(bucket.unit) : kAlignment;
}

Peers HoldersOf(const ParameterInfo& info, const Mesh& mesh) {
  return info.role == Role::kExpert ? mesh.Canonical(Peers::kReplicas) : Peers::kAll;
}

}  // namespace

bool MatchesName(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

NamedParts Parameters::Bucket::PartsOf(const Tensor& shard, std::string_view suffix) const {
  const auto in_shard = [&](int64_t i) {
    return std::clamp<int64_t>(i - shard_offset, 0, shard.size());
  };
  NamedParts parts;
  for (const Member& member : members) {
    const Shape& whole = member.info.shape;
    const int64_t begin = in_shard(member.offset),
                  held = in_shard(member.offset + member.value.size()) - begin;
    parts[member.info.name + std::string(suffix)] =
        held == 0 ? Part(shard.Slice(0, {0}), whole, 0)
                  : Part(shard.Slice(begin, held == ElementCount(whole) ? whole : Shape{held}),
                         whole, member.first + shard_offset + begin - member.offset);
  }
  return parts;
}

Tensor Parameters::Declare(ParameterInfo info, Precision precision, Initializer initializer) {
  if (ElementCount(info.shape) > kMostElements - count_) {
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
  Tensor value = Tensor::Unbound(device_, own, StorageOf(precision));
  value.set_products(ProductsOf(precision));
  info.is_frozen = freezes_ && freezes_(info.name);
  if (!info.is_state) count_ += ElementCount(info.shape);
  if (info.trains()) {
    value.set_gradient(std::make_shared<Gradient>(value));
    trained_count_ += ElementCount(info.shape);
  }
  const int64_t first = by_expert ? mesh.Index(Peers::kExperts) * value.size() : 0;
  declared_.push_back({std::move(info), value, std::move(initializer), first});
  return value;
}

std::vector<Tensor> Parameters::State() const {
  std::vector<Tensor> state;
  for (const Member& member : declared_) {
    if (member.info.is_state) state.push_back(member.value);
  }
  return state;
}

void Parameters::RequireMatch(std::string_view key, const std::string& pattern) const {
  if (std::ranges::any_of(names_, std::bind_front(MatchesName, pattern))) return;
  std::vector<std::string> examples;
  for (const Member& member : declared_) {
    if (member.info.layer.value_or(0) == 0) examples.push_back(member.info.name);
  }
  Reject("{}: '{}' matches no tensor's whole name; the model has names such as {}", key, pattern,
         fmt::join(examples, ", "));
}

void Parameters::AddToBucket(Member& member, const ParameterGroup& group) {
  const Mesh& mesh = device_.mesh();
  const Tensor& value = member.value;
  Bucket kind{value.dtype(), group, HoldersOf(member.info, mesh)};
  if (group.whole_matrices) {
    kind.unit = {value.shape()[value.shape().size() - 2], value.cols()};
    kind.matrix_rows = member.info.matrix_rows;
  }
  const auto open = std::ranges::find_if(buckets_, [&](const Bucket& b) {
    // A bucket of whole matrices stays open until they divide evenly, since padding them is dear.
    const bool divides =
        !b.group.whole_matrices || b.size % (GranuleOf(b) * mesh.Size(b.holders)) == 0;
    const bool is_full = mesh.ranks > 1 && b.size >= kFullBucket && divides;
    return b.dtype == kind.dtype && b.group == kind.group && b.holders == kind.holders &&
           b.unit == kind.unit && b.matrix_rows == kind.matrix_rows && !is_full;
  });
  Bucket& bucket = open != buckets_.end() ? *open : buckets_.emplace_back(kind);
  member.offset = bucket.size;
  bucket.members.push_back(member);
  bucket.size += RoundUp(value.size(), GranuleOf(bucket));
}

void Parameters::Allocate(Use use,
                          const std::function<ParameterGroup(const ParameterInfo&)>& group_of) {
  for (Member& member : declared_) {
    if (member.info.trains()) {
      AddToBucket(member, group_of ? group_of(member.info) : ParameterGroup());
    } else {
      member.value.Bind(member.value.EmptyLike());
    }
  }
  const Mesh& mesh = device_.mesh();
  for (Bucket& bucket : buckets_) {
    bucket.size = RoundUp(bucket.size, GranuleOf(bucket) * mesh.Size(bucket.holders));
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

void Parameters::Perturb(uint64_t seed, double deviation) {
  if (deviation == 0) return;
  for (const Bucket& bucket : buckets_) {
    for (const auto& [name, part] : bucket.PartsOf(bucket.masters)) {
      const Random random(seed, "perturbation/" + name);
      std::vector<float> values = part.values.ToFloats();
      for (int64_t i = part.first; float& value : values) {
        value += static_cast<float>(value * deviation * random.Normal(i++));
      }
      part.values.Upload(values);
    }
  }
  RoundMasters();
}

NamedParts Parameters::Stored() const {
  NamedParts stored;
  for (const Member& member : declared_) {
    if (member.info.trains()) continue;
    const Shape& whole = member.info.shape;
    const Tensor& own = member.value;
    Part part(own.shape() == whole ? own : own.Slice(0, {own.size()}), whole, member.first);
    part.is_copy = device_.mesh().Index(HoldersOf(member.info, device_.mesh())) > 0;
    stored[member.info.name] = std::move(part);
  }
  for (const Bucket& bucket : buckets_) stored.merge(bucket.PartsOf(bucket.masters));
  return stored;
}

void Parameters::RoundMasters() {
  for (const Bucket& bucket : buckets_) {
    if (const Tensor rounded = bucket.RoundedShard()) rounded.Assign(bucket.masters);
  }
  GatherValues();
}

void Parameters::GatherValues() const {
  for (const Bucket& bucket : buckets_) {
    bucket.values.AwaitBeforeUse(
        device_.communicator().StartAllGather(bucket.holders, bucket.values.view()));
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

Scope Scope::ForAllLayers() const {
  Scope shared = *this;
  const size_t own = layer_ ? Scope(*parameters_).Layer(*layer_).prefix_.size() : 0;
  if (!is_for_all_layers_) shared.prefix_.replace(0, own, "all_layers.");
  shared.layer_.reset();
  shared.is_for_all_layers_ = true;
  return shared;
}

Tensor Scope::Declare(ParameterInfo info, Precision precision, Initializer initializer) const {
  if (is_for_all_layers_ && parameters_->names_.contains(info.name)) {
    const auto first = std::ranges::find(declared(), info.name,
                                         [](const auto& member) { return member.info.name; });
    STARMOE_CHECK(first->info.shape == info.shape, "{} is {} in one layer and {} in another",
                  info.name, ToString(first->info.shape), ToString(info.shape));
    return first->value;
  }
  return parameters_->Declare(std::move(info), precision, std::move(initializer));
}

Tensor Scope::Weight(std::string_view name, const Shape& shape, Initializer initializer,
                     std::vector<int64_t> matrix_rows) const {
  ParameterInfo info = InfoOf(name, shape, /*is_state=*/false);
  if (info.IsMatrix()) {
    const int64_t rows = shape[shape.size() - 2];
    if (matrix_rows.empty()) matrix_rows = {rows};
    STARMOE_CHECK(std::reduce(matrix_rows.begin(), matrix_rows.end()) == rows, "{}", info.name);
    info.matrix_rows = std::move(matrix_rows);
  }
  return Declare(std::move(info), parameters_->precision(), std::move(initializer));
}

std::vector<Tensor> Scope::Frozen() const {
  std::vector<Tensor> frozen;
  const std::string shared = ForAllLayers().prefix_;
  for (const auto& [info, value, initializer, first, offset] : declared()) {
    if (info.is_frozen && (info.name.starts_with(prefix_) || info.name.starts_with(shared)))
      frozen.push_back(value);
  }
  return frozen;
}

ParameterInfo Scope::InfoOf(std::string_view name, const Shape& shape, bool is_state) const {
  return {prefix_ + std::string(name), shape, role_, layer_, is_state};
}

}  // namespace starmoe
