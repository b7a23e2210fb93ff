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
  bool is_state;                 // Its layer updates it, without a gradient.
  bool is_frozen = false;        // Training leaves it as it is.

  // The rows of each matrix that a weight fuses, as qkv does three. An expert's weight lists those
  // of one expert. It is empty for a tensor that was not declared by Scope::Weight.
  std::vector<int64_t> matrix_rows;

  bool trains() const { return !is_state && !is_frozen; }

  // Experts' tensors are stacked along a first axis, which is divided among ranks.
  bool IsMatrix() const { return shape.size() > (role == Role::kExpert ? 2 : 1); }
};

// How an optimizer treats a tensor. Tensors share a bucket only if they are treated alike.
struct ParameterGroup {
  double lr_scale = 1;
  double weight_decay = 0;
  bool whole_matrices = false;  // No shard may end within one of its matrices.

  bool operator==(const ParameterGroup&) const = default;
};

// Whether a glob, such as "*.moe.router.*", matches the whole of a tensor's name.
bool MatchesName(const std::string& pattern, const std::string& name);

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
    ParameterGroup group;
    Peers holders;
    // With whole matrices, the bucket is a stack of units that have this shape and these
    // `matrix_rows`, and a shard is a whole number of them. A unit is a weight, or one expert's.
    Shape unit;
    std::vector<int64_t> matrix_rows;
    std::vector<Member> members;
    int64_t size = 0;
    int64_t shard_offset = 0;
    Tensor values;     // The layers read these.
    Tensor gradients;  // fp32; empty in inference.
    Tensor masters;    // The shard's weights in fp32. In fp32 or inference, a part of `values`.

    Tensor ShardOf(const Tensor& flat) const { return flat.Slice(shard_offset, masters.shape()); }
    Tensor ZerosLikeShard() const { return Tensor::Full(masters.device(), masters.shape(), 0); }

    // The values that an update must round the masters into; empty if they are the masters.
    Tensor RoundedShard() const { return dtype == masters.dtype() ? Tensor() : ShardOf(values); }

    // Finds the members in a tensor that is laid out like the shard, and adds `suffix` to their
    // names.
    NamedParts PartsOf(const Tensor& shard, std::string_view suffix = "") const;
  };

  // A frozen tensor has its values alone: no gradient, master weights or optimizer state.
  using Freezes = std::function<bool(const std::string& name)>;

  Parameters(Device& device, Precision precision, Freezes freezes = {})
      : device_(device), precision_(precision), freezes_(std::move(freezes)) {}

  Device& device() const { return device_; }
  Precision precision() const { return precision_; }
  const std::vector<Member>& declared() const { return declared_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

  // These count elements over all ranks, without state. The first includes what is frozen.
  int64_t count() const { return count_; }
  int64_t trained_count() const { return trained_count_; }

  // The tensors that layers update themselves.
  std::vector<Tensor> State() const;

  // Rejects a pattern that matches no tensor. `key` is the recipe's key that gives it.
  void RequireMatch(std::string_view key, const std::string& pattern) const;

  // Without `group_of`, all tensors are in one group.
  void Allocate(Use use, const std::function<ParameterGroup(const ParameterInfo&)>& group_of = {});

  // Draws each tensor from the seed and its own name, so models that differ elsewhere start alike
  // where they agree. Tensors named in `loaded` are left as they are.
  void Initialize(uint64_t seed, const NamedParts& loaded = {});

  // Multiplies each trained weight by 1 plus normal noise of this deviation.
  void Perturb(uint64_t seed, double deviation);

  // This rank's part of every master, frozen and state tensor. After writing to these, call
  // RoundMasters.
  NamedParts Stored() const;
  void RoundMasters();

  // Gives each rank the values of the others' shards. A bucket is waited for when it is next used.
  void GatherValues() const;

  // These two surround a step's last forward and backward pass. Each bucket is reduced as soon as
  // backward is done with it. The shards then hold the sum over all ranks, or zero if nothing came.
  void ExpectLastPass();
  void FinishGradients();

  // The squared norm of this rank's shards of the gradient. Each element is in one rank's shard.
  Tensor SquaredGradients() const;

 private:
  friend class Scope;

  Tensor Declare(ParameterInfo info, Precision precision, Initializer initializer);
  void AddToBucket(Member& member, const ParameterGroup& group);

  Device& device_;
  Precision precision_;
  Freezes freezes_;
  std::vector<Member> declared_;
  std::set<std::string> names_;
  std::vector<Bucket> buckets_;
  int64_t count_ = 0, trained_count_ = 0;
};

// A layer's handle for declaring tensors, which take their name's prefix, role and layer from it.
// With the role kExpert, the first axis counts experts, and the result has only this rank's.
class Scope {
 public:
  explicit Scope(Parameters& parameters) : parameters_(&parameters) {}

  Device& device() const { return parameters_->device(); }

  Scope Child(std::string_view name) const;
  Scope Layer(int64_t layer) const;
  Scope As(Role role) const;

  // Every layer that declares a name here gets the same tensor, which belongs to no layer. Its
  // name starts with "all_layers." in place of "layers.N.".
  Scope ForAllLayers() const;

  // Declares a tensor that is trained, and read in the model's precision. One that fuses several
  // matrices lists their rows.
  Tensor Weight(std::string_view name, const Shape& shape, Initializer initializer,
                std::vector<int64_t> matrix_rows = {}) const;

  // Declares a tensor that is trained, and read in fp32.
  Tensor Parameter(std::string_view name, const Shape& shape, Initializer initializer) const {
    return Declare(InfoOf(name, shape, /*is_state=*/false), Precision::kFp32,
                   std::move(initializer));
  }

  // Declares an fp32 tensor that is checkpointed but not trained: its layer updates it.
  Tensor State(std::string_view name, const Shape& shape, Initializer initializer) const {
    return Declare(InfoOf(name, shape, /*is_state=*/true), Precision::kFp32,
                   std::move(initializer));
  }

  // The frozen tensors among those declared so far within this scope, or for all its layers.
  std::vector<Tensor> Frozen() const;

  // All the model's tensors that have been declared so far.
  const std::vector<Parameters::Member>& declared() const { return parameters_->declared(); }

 private:
  ParameterInfo InfoOf(std::string_view name, const Shape& shape, bool is_state) const;
  Tensor Declare(ParameterInfo info, Precision precision, Initializer initializer) const;

  Parameters* parameters_;
  std::string prefix_;
  Role role_ = Role::kEmbedding;
  std::optional<int64_t> layer_;
  bool is_for_all_layers_ = false;
};

}  // namespace starmoe
