#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/params/initializers.h"
#include "engine/params/part.h"

namespace starmoe {

// The kind of block that a tensor belongs to.
enum class Role { kEmbedding, kMixer, kNorm, kFeedForward, kExpert, kRouter, kPooler, kHead };

// What is known of a tensor beside its values. Nothing is ever guessed from its name.
struct ParameterInfo {
  std::string name;
  Shape shape;  // The whole tensor's, over all ranks.
  Role role;
  std::optional<int64_t> layer;  // Empty outside the layers.
  bool trains;                   // False for a buffer that its layer updates, without a gradient.
  int64_t group = 0;             // The optimizer treats the tensors of one group alike.

  // Experts' tensors are stacked along a first axis, which is divided among ranks.
  bool IsMatrix() const { return shape.size() > (role == Role::kExpert ? 2 : 1); }
};

// All of a model's tensors. Layers first declare theirs, which takes no memory, so any model can be
// built just to be counted. Allocate then lays them out in a few flat buckets.
//
// Ranks that hold the same bucket each own an equal shard of it. They reduce gradients to the
// owner, which alone has master weights and optimizer state for it, and gather the new values
// (ZeRO-1).
class Parameters {
 public:
  enum class Use { kTraining, kInference };

  struct Member {
    ParameterInfo info;
    Tensor value;  // Smaller than info.shape if other ranks have other experts.
    Initializer initializer;
    int64_t first = 0;   // The element of the whole tensor at which `value` starts.
    int64_t offset = 0;  // The element of the bucket at which it starts.
  };

  // Trained tensors of one type and group, end to end.
  struct Bucket {
    DType dtype;
    int64_t group;
    Peers holders;
    std::vector<Member> members;
    int64_t size = 0;
    int64_t shard_offset = 0;
    Tensor values;     // The layers read these.
    Tensor gradients;  // fp32; empty in inference.
    Tensor masters;    // The shard's weights in fp32. In fp32 or inference, a part of `values`.

    Tensor ShardOf(const Tensor& flat) const { return flat.Slice(shard_offset, masters.shape()); }

    // Finds a member in a tensor that is laid out like the shard.
    Part PartOf(const Member& member, const Tensor& shard) const;
  };

  Parameters(Device& device, DType compute_type) : device_(device), compute_type_(compute_type) {}

  Device& device() const { return device_; }
  DType compute_type() const { return compute_type_; }
  const std::vector<Member>& declared() const { return declared_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  int64_t trained_count() const { return trained_count_; }  // Counted over all ranks.

  // Without `group_of`, all tensors are in group 0.
  void Allocate(Use use, const std::function<int64_t(const ParameterInfo&)>& group_of = {});

  // Draws each tensor from the seed and its own name, so models that differ elsewhere start alike
  // where they agree. Tensors named in `loaded` are left as they are.
  void Initialize(uint64_t seed, const NamedParts& loaded = {});

  // This rank's part of every master and state tensor. After writing to these, call RoundMasters.
  NamedParts Stored() const;
  void RoundMasters();

  // Gives each rank the values of the others' shards.
  void GatherValues() const;

  // These two surround a step's last forward and backward pass. Each bucket is reduced as soon as
  // backward is done with it. The shards then hold the sum over all ranks, or zero if nothing came.
  void ExpectLastPass();
  void FinishGradients();

  // The squared norm of this rank's shards of the gradient. Each element is in one rank's shard.
  Tensor SquaredGradients() const;

 private:
  friend class Scope;

  Tensor Declare(ParameterInfo info, DType dtype, Initializer initializer);
  void AddToBucket(Member& member);

  Device& device_;
  DType compute_type_;
  std::vector<Member> declared_;
  std::set<std::string> names_;
  std::vector<Bucket> buckets_;
  int64_t trained_count_ = 0;
};

// A layer's handle for declaring tensors, which take their name's prefix, role and layer from it.
// With the role kExpert, the first axis counts experts, and the result has only this rank's.
class Scope {
 public:
  explicit Scope(Parameters& parameters, Role role = Role::kEmbedding)
      : parameters_(&parameters), role_(role) {}

  Device& device() const { return parameters_->device(); }

  Scope Child(std::string_view name) const;
  Scope Layer(int64_t layer) const;
  Scope As(Role role) const;

  // Declares a tensor that is trained, and read in the model's compute type.
  Tensor Weight(std::string_view name, const Shape& shape, Initializer initializer) const {
    return Declare(name, shape, parameters_->compute_type(), true, std::move(initializer));
  }

  // Declares a tensor that is trained, and read in fp32.
  Tensor Parameter(std::string_view name, const Shape& shape, Initializer initializer) const {
    return Declare(name, shape, DType::kF32, true, std::move(initializer));
  }

  // Declares an fp32 tensor that is checkpointed but not trained: its layer updates it.
  Tensor State(std::string_view name, const Shape& shape, Initializer initializer) const {
    return Declare(name, shape, DType::kF32, false, std::move(initializer));
  }

 private:
  Tensor Declare(std::string_view name, const Shape& shape, DType dtype, bool trains,
                 Initializer initializer) const;

  Parameters* parameters_;
  std::string prefix_;
  Role role_;
  std::optional<int64_t> layer_;
};

}  // namespace starmoe
