# The same corpus, and a model for two cores.
extends: ginc
out: runs/ginc_small
model:
  layers: 2
  width: 64
  heads: 2
  init_std: 0.07  # A linear gate then starts with logits as large as STAR's, as it does at width 768.
  moe: {expert_width: 64}
data: {seq_len: 128}
train:
  steps: 6000
  batch_size: 8
  log_every: 100
optimizer:
  lr: 3e-3
  warmup_steps: 100
