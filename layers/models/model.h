#pragma once

#include <map>
#include <memory>
#include <variant>

#include "layers/models/model_config.h"

namespace starmoe {

// What belongs to one forward pass. The driver must last until backward has run.
struct Pass {
  RouteDriver& driver;
  bool recompute = false;
  KvCache* cache = nullptr;
  Dropouts dropouts = {};
};

// What every family has: blocks whose feed-forward part is dense or a mixture of experts.
class Model {
 public:
  virtual ~Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const { return config_; }
  Device& device() const { return device_; }

  // By layer, for each of config().moe.layers.
  const std::map<int64_t, Router*>& routers() const { return routers_; }
  Router& router(int64_t layer) const { return *routers_.at(layer); }

  // fp32 [T,D]: what one expert makes of the fp32 x[T,D], unweighted. Every rank must call it for
  // the same layer, but each with rows and an expert of its own.
  Tensor RunExpert(int64_t layer, int64_t expert, const Tensor& x) const;

 protected:
  using Ffn = std::variant<FeedForward, MoeLayer>;

  Model(const ModelConfig& config, const Scope& scope) : config_(config), device_(scope.device()) {}

  // `scope` is the block's.
  Ffn NewFfn(int64_t layer, const Scope& scope);

  static Tensor Apply(const Ffn& ffn, const Tensor& x, const Sequences& sequences, const Pass& pass,
                      const Dropout& expert_dropout = {});

 private:
  ModelConfig config_;
  Device& device_;
  std::map<int64_t, Router*> routers_;
  std::map<int64_t, FeedForward> experts_;  // They share the layers' tensors.
};

// A Llama or a Classifier, as the family says.
std::unique_ptr<Model> NewModel(const ModelConfig& config, const Scope& scope);

}  // namespace starmoe
