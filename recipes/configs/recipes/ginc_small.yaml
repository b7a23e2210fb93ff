# The same corpus, and a model for two cores.
extends: ginc
out: runs/ginc_small
model:
  layers: 2
  width: 64
  heads: 2
  moe: {expert_width: 64}
data: {seq_len: 128}
train:
  steps: 6000
  batch_size: 8
  log_every: 100
optimizer:
  lr: 3e-3
  warmup_steps: 100
