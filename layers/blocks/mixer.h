#pragma once

#include "engine/config/plugin.h"
#include "engine/ops/attention.h"
#include "engine/params/parameters.h"
#include "layers/blocks/rope.h"

namespace starmoe {

// The part of a decoder's layer that carries information from earlier tokens to later ones.
class Mixer {
 public:
  virtual ~Mixer() = default;

  // [B * S, D] -> [B * S, D]. A row may depend only on itself and its document's earlier rows.
  virtual Tensor Forward(const Tensor& x, const Sequences& sequences) const = 0;

  // Forward for the distinct tokens x[U,D]. A mixer can do its work on single tokens before
  // unfolding.
  virtual Tensor ForwardShared(const Tensor& x, const SharedPrefixes& prefixes) const {
    return prefixes.Fold(Forward(prefixes.Unfold(x), prefixes.whole()));
  }

  // Starts one sequence of up to `max_length` tokens. The returned function takes the next rows and
  // gives what Forward would, without gradients. It holds whatever the mixer needs to remember.
  using Cache = std::function<Tensor(const Tensor& x)>;
  virtual Cache NewCache(int64_t max_length) const = 0;

  // The FLOPs of forward and backward for one token, which are 6 for each weight that multiplies
  // it.
  virtual int64_t FlopsPerToken(int64_t seq_len) const = 0;
};

// What some families add to Llama's attention, in the order in which it applies.
struct AttentionOptions {
  enum class Bias { kNone, kQkv, kAll };
  enum class QkNorm { kNone, kProjection, kHead };

  Bias bias = Bias::kNone;
  QkNorm qk_norm = QkNorm::kNone;
  bool value_norm = false;
  double clip_qkv = 0;
  double scale = 0;
  int64_t window = 0;
  bool sinks = false;
  bool gate = false;

  void Describe(Fields& f);
};

// All that a decoder tells its mixers.
struct MixerSetup {
  int64_t width;
  double norm_eps, init_std;
  double output_init_std;  // For the matrix that writes to the residual stream.
  HeadLayout heads;
  AttentionOptions attention;
  RopeConfig rope;
  std::shared_ptr<RopeTables> rope_tables;  // Null while a recipe is only checked.
};

// One entry of `model.mixers`.
class MixerConfig {
 public:
  virtual ~MixerConfig() = default;
  virtual void Describe(Fields&) {}

  // Fills in the defaults, and checks the rules, that involve the model's keys. `f` is the section
  // `model`.
  virtual void Settle(const MixerSetup&, Fields& /*f*/) {}

  virtual std::unique_ptr<Mixer> NewMixer(const MixerSetup& setup, const Scope& scope) const = 0;
};

std::unique_ptr<MixerConfig> NewAttentionConfig();
std::unique_ptr<MixerConfig> NewLatentAttentionConfig();
std::unique_ptr<MixerConfig> NewGatedDeltaNetConfig();

// The table of mixers. The first is the default.
inline std::vector<PluginType<MixerConfig>>& MixerTypes() {
  static std::vector<PluginType<MixerConfig>> types = {
      {"attention", NewAttentionConfig},
      {"latent_attention", NewLatentAttentionConfig},
      {"gated_delta_net", NewGatedDeltaNetConfig}};
  return types;
}

using MixerChoice = PluginChoice<MixerConfig, MixerTypes>;

}  // namespace starmoe
