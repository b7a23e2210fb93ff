#pragma once

#include "layers/blocks/mixer.h"

namespace starmoe {

// Causal attention with rotary positions, and the output's projection. A subclass says how tokens
// become queries, keys and values.
class AttentionMixer : public Mixer {
 public:
  Tensor Forward(const Tensor& x, const Sequences& sequences) const final;
  Tensor ForwardShared(const Tensor& x, const SharedPrefixes& prefixes) const final;
  Cache NewCache(int64_t max_length) const final;
  int64_t FlopsPerToken(int64_t seq_len) const final;

 protected:
  // A head's rotary dimensions start at `first_turned`, and have these frequencies.
  AttentionMixer(MixerSetup setup, std::vector<double> frequencies, int64_t first_turned)
      : setup_(std::move(setup)),
        frequencies_(std::move(frequencies)),
        first_turned_(first_turned) {}

  // A subclass calls this once it has declared its own weights.
  void DeclareOutput(const Scope& scope);

  struct Projection {
    Tensor qkv;   // Laid out by setup().heads, before rotation.
    Tensor gate;  // The logits of a sigmoid on each of attention's outputs; may be empty.
  };
  virtual Projection Project(const Tensor& x) const = 0;
  virtual int64_t ProjectionWeights() const = 0;

  const MixerSetup& setup() const { return setup_; }

 private:
  Tensor Rotate(Tensor qkv, int64_t first, int64_t count) const;
  Tensor Attend(Tensor qkv, const Sequences& sequences, bool is_one_off) const;
  Tensor Output(const Tensor& attended, const Tensor& gate) const;

  MixerSetup setup_;
  std::vector<double> frequencies_;
  int64_t first_turned_;
  Tensor out_;
  Tensor out_bias_, sinks_;  // Each may be empty.
};

}  // namespace starmoe
