#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/params/initializers.h"
#include "engine/params/part.h"

namespace starmoe {

// All of a model's tensors. Layers first declare theirs, which takes no memory, so any model can be
// built just to be counted. Allocate then lays them out in a few flat buckets.
//
// Ranks that hold the same bucket each own an equal shard of it. They reduce gradients to the
// owner, which alone has masters and optimizer state for it, and gather the new values (ZeRO-1).
class Parameters {
 public:
  enum class Use { kTraining, kInference };

  struct Member {
    std::string name;
    Tensor value;
    int64_t offset;  // In its bucket.
    Shape whole;     // Larger than the value if other ranks have other experts.
    int64_t first;   // Where the value starts in the whole.
  };

  // Trained tensors that the optimizer treats alike, end to end.
  struct Bucket {
    DType dtype;
    bool decays;
    Peers holders;
    std::vector<Member> members;
    int64_t size = 0;
    int64_t shard_first = 0;
    Tensor values;     // What the layers read.
    Tensor gradients;  // fp32; only for training.
    Tensor masters;    // Of the shard. fp32 for training, and part of `values` if those are fp32.

    Tensor ShardOf(const Tensor& flat) const { return flat.Slice(shard_first, masters.shape()); }

    // What a tensor that is laid out like the shard holds of a member.
    Part PartOf(const Member& member, const Tensor& shard) const;
  };

  Parameters(Device& device, DType compute_type) : device_(device), compute_type_(compute_type) {}

  Device& device() const { return device_; }
  DType compute_type() const { return compute_type_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  int64_t trained_count() const { return trained_count_; }  // Over all ranks.

  void Allocate(Use use);

  // Draws each tensor from the seed and its own name, so models that differ elsewhere start alike
  // where they agree. Tensors named in `loaded` are left as they are.
  void Initialize(uint64_t seed, const NamedParts& loaded = {});

  // This rank's part of every master and state tensor. After writing to these, call RoundMasters.
  NamedParts Stored() const;
  void RoundMasters();

  // Gives each rank the values of the others' shards.
  void GatherValues() const;

  // Around a step's last forward and backward pass. Each bucket is reduced as soon as backward is
  // done with it, and afterwards the shards hold the sum over all ranks, or zero if nothing came.
  void ExpectLastPass();
  void FinishGradients();

 private:
  friend class Scope;

  Tensor DeclareTrained(const std::string& name, const Shape& shape, DType dtype,
                        Initializer initializer, bool by_expert = false);
  Tensor DeclareState(const std::string& name, Shape shape, Initializer initializer);
  void Declare(const std::string& name, const Shape& shape, Initializer initializer);
  Bucket& OpenBucket(DType dtype, bool decays, Peers holders);

  Device& device_;
  DType compute_type_;
  std::vector<Bucket> buckets_;
  std::map<std::string, Tensor> states_;
  std::map<std::string, Initializer> initializers_;
  int64_t trained_count_ = 0;
};

// A layer's handle for declaring tensors under its own name.
class Scope {
 public:
  explicit Scope(Parameters& parameters, std::string prefix = "")
      : parameters_(parameters), prefix_(std::move(prefix)) {}

  Device& device() const { return parameters_.device(); }
  Scope Child(std::string_view name) const { return Scope(parameters_, NameOf(name) + "."); }

  // Trained, and read in the model's compute type.
  Tensor Weight(std::string_view name, const Shape& shape, Initializer initializer) const;

  // The same for a stack of experts, of which the result has only this rank's.
  Tensor ExpertWeights(std::string_view name, const Shape& shape, Initializer initializer) const;

  // Trained, and read in fp32.
  Tensor Parameter(std::string_view name, const Shape& shape, Initializer initializer) const;
  Tensor ExpertParameters(std::string_view name, const Shape& shape, Initializer initializer) const;

  // fp32 and checkpointed, but hidden from the optimizer: its owner updates it.
  Tensor State(std::string_view name, Shape shape, Initializer initializer) const;

 private:
  std::string NameOf(std::string_view name) const { return prefix_ + std::string(name); }

  Parameters& parameters_;
  std::string prefix_;
};

}  // namespace starmoe
