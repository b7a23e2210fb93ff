#pragma once

#include <limits>
#include <map>
#include <variant>

#include "layers/models/model_config.h"

namespace starmoe {

// B texts or images, whose T tokens lie end to end.
struct ModelInput {
  std::vector<int64_t> lengths;   // [B]
  std::vector<int32_t> ids;       // [T]. An image's are its places: 0, and then one for each patch.
  std::vector<int32_t> segments;  // [T]: which text of a pair each token is in.
  std::vector<int32_t> pixels;    // [B, size, size], for images. See PixelScale.
  int64_t length_multiple = 1;    // A model that pads its sequences rounds their length up to this.

  // If not empty, [T]: each token's position in its document. A token then sees only that document.
  std::vector<int32_t> document_positions;

  // If not empty, how many first tokens each text has in common with the one before. A model that
  // reads left to right computes those once. It needs causal routers, and gives no gradients.
  std::vector<int64_t> shared;

  // All sequences have the same length.
  static ModelInput OfTokens(std::span<const int32_t> ids, int64_t length);
  static ModelInput OfImages(std::vector<int32_t> pixels, const ImageConfig& image);

  // One token, or one blank image.
  static ModelInput Smallest(const ModelConfig& model);

  void AddSequence(std::span<const int32_t> tokens, std::span<const int32_t> positions = {});
};

// What a decoder remembers of one sequence that is being continued.
struct SequenceCache {
  int64_t max_length;
  std::map<int64_t, Mixer::Cache> layers;
};

// A part of a pass without gradients: the layers from `first` up to `stop`. Unless the model ends
// there, Forward returns {} and leaves this ready for the same input to go on, with a later `stop`.
struct Stage {
  int64_t first = 0, stop = std::numeric_limits<int64_t>::max();
  Tensor stream = {};  // The input of layer `first`. If it is empty, the embeddings stand in.
};

// What belongs to one forward pass. The driver must last until backward has run.
struct Pass {
  RouteDriver& driver;
  bool recompute = false;
  SequenceCache* cache = nullptr;
  Dropouts dropouts = {};
  const SharedPrefixes* prefixes = nullptr;
  Stage* stage = nullptr;

  // A model of this many layers runs those of the Span, and then calls Pause if any are left.
  Stage Span(int64_t layers) const;
  Tensor Pause(Tensor stream) const;
};

// How a model lives within a limit on memory.
struct MemoryPlan {
  // If set, the layers take turns in memory, and this makes it the given one's turn.
  std::function<void(int64_t layer)> fetch;

  // What the work on the model may keep beside the weights and one pass.
  int64_t spare_bytes = std::numeric_limits<int64_t>::max();
};

// What every family has: a head, and layers whose feed-forward part is dense or has experts.
class Model {
 public:
  virtual ~Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelConfig& config() const { return config_; }
  Device& device() const { return scope_.device(); }

  // The states that the head reads: [T,D] if the model reads left to right, and otherwise [B,D].
  Tensor Forward(const ModelInput& input, const Pass& pass) const;

  // A replay is shown each pass before it runs, so that it can hand the driver recorded routes.
  using Replay = std::function<void(const ModelInput&, const Pass&)>;
  void set_replay(Replay replay) { replay_ = std::move(replay); }
  bool replays() const { return replay_ != nullptr; }

  // [n,D] -> [n, labels] in fp32, or [n, vocabulary] in the compute type.
  Tensor Logits(const Tensor& states) const;

  // The LinearCrossEntropy of those logits against the int32 targets[n].
  Tensor TokenLosses(const Tensor& states, const Tensor& targets, float objective_weight = 0) const;

  const Tensor& head() const { return head_; }

  const MemoryPlan& memory() const { return memory_; }
  void set_memory(MemoryPlan memory) { memory_ = std::move(memory); }

  // The FLOPs of forward and backward: 6 for each weight that multiplies a token, and the mixers'.
  virtual int64_t FlopsPerToken(int64_t seq_len) const = 0;

  // Whether its routes in evaluation are independent of later tokens. The first call tries that.
  bool IsCausal() const;

  // The parameters of the experts that a token does not visit.
  int64_t idle_parameters() const { return idle_parameters_; }

  // Each layer that has experts has a router.
  const std::map<int64_t, Router*>& routers() const { return routers_; }
  Router& router(int64_t layer) const { return *routers_.at(layer); }

  // Gives the unweighted fp32 [T,D] output of one expert for the fp32 x[T,D]. Every rank must call
  // it for the same layer, but each with rows and an expert of its own.
  Tensor RunExpert(int64_t layer, int64_t expert, const Tensor& x) const;

 protected:
  using Ffn = std::variant<FeedForward, MoeLayer>;

  Model(const ModelConfig& config, const Scope& scope) : config_(config), scope_(scope) {}

  virtual Tensor States(const ModelInput& input, const Pass& pass) const = 0;  // See Forward.

  // A model calls this before it runs a layer.
  void Fetch(int64_t layer) const {
    if (memory_.fetch) memory_.fetch(layer);
  }

  // `scope` is the layer's.
  Ffn NewFfn(const LayerSpec& spec, const Scope& scope);
  static Tensor Apply(const Ffn& ffn, const Tensor& x, const Sequences& sequences, const Pass& pass,
                      const Dropout& expert_dropout = {});

  int64_t ffn_flops() const { return 6 * ffn_weights_per_token_; }

  Tensor head_, head_bias_;  // The bias may be empty. So is the head, until there are labels.

 private:
  ModelConfig config_;
  Scope scope_;
  Replay replay_;
  MemoryPlan memory_;
  mutable std::optional<bool> is_causal_;
  std::map<int64_t, Router*> routers_;
  std::map<int64_t, MoeLayer> moe_layers_;
  int64_t ffn_weights_per_token_ = 0, idle_parameters_ = 0;
};

std::unique_ptr<Model> NewModel(const ModelConfig& config, const Scope& scope);

// Lists a model's tensors without taking any memory for them.
std::vector<ParameterInfo> ListParameters(const ModelConfig& config);

}  // namespace starmoe
