#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/params/initializers.h"
#include "engine/tensor/tensor.h"

namespace starmoe {

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

// All of a model's tensors. Layers first declare theirs, which takes no memory, so any model can be
// built just to be counted. Allocate then lays them out in a few flat buckets.
class Parameters {
 public:
  enum class Use { kTraining, kInference };

  struct Member {
    std::string name;
    Tensor value;
    int64_t offset;  // In its bucket.
  };

  // Trained tensors that the optimizer treats alike, end to end.
  struct Bucket {
    DType dtype;
    bool decays;
    std::vector<Member> members;
    int64_t size = 0;
    Tensor values;     // What the layers read.
    Tensor masters;    // fp32 for training; the same memory as `values` if those are fp32.
    Tensor gradients;  // fp32; only for training.
  };

  Parameters(Device& device, DType compute_type) : device_(device), compute_type_(compute_type) {}

  Device& device() const { return device_; }
  DType compute_type() const { return compute_type_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }
  int64_t trained_count() const { return trained_count_; }

  void Allocate(Use use);

  // Draws each tensor from the seed and its own name, so models that differ elsewhere start alike
  // where they agree. Tensors named in `loaded` are left as they are.
  void Initialize(uint64_t seed, const NamedTensors& loaded = {});

  // Every master and state tensor. After writing to these, call RoundMasters.
  NamedTensors Stored() const;
  void RoundMasters();

  // Ends a step's accumulation, with zero for the gradients that nothing contributed to.
  void FinishGradients();

 private:
  friend class Scope;

  Tensor DeclareTrained(const std::string& name, Shape shape, DType dtype, Initializer initializer);
  Tensor DeclareState(const std::string& name, Shape shape, Initializer initializer);
  Tensor Declare(const std::string& name, Shape shape, DType dtype, Initializer initializer);

  Device& device_;
  DType compute_type_;
  std::vector<Bucket> buckets_;
  NamedTensors states_;
  std::map<std::string, Initializer> initializers_;
  int64_t trained_count_ = 0;
};

// A layer's handle for declaring tensors under its own name.
class Scope {
 public:
  explicit Scope(Parameters& parameters, std::string prefix = "")
      : parameters_(parameters), prefix_(std::move(prefix)) {}

  Scope Child(std::string_view name) const { return Scope(parameters_, NameOf(name) + "."); }

  // Trained, and read in the model's compute type.
  Tensor Weight(std::string_view name, Shape shape, Initializer initializer) const;

  // Trained, and read in fp32.
  Tensor Parameter(std::string_view name, Shape shape, Initializer initializer) const;

  // fp32 and checkpointed, but hidden from the optimizer: its owner updates it.
  Tensor State(std::string_view name, Shape shape, Initializer initializer) const;

 private:
  std::string NameOf(std::string_view name) const { return prefix_ + std::string(name); }

  Parameters& parameters_;
  std::string prefix_;
};

}  // namespace starmoe
