# The same corpus, with a model for two cores and the quick start's way of training.
extends: ginc
out: runs/ginc_small
model:
  layers: 2
  width: 64
  heads: 2
  embedding_init_std: 1
  output_init_std: 0
  moe:
    expert_width: 64
    router_init_std: 0.07  # A linear gate then starts with logits as large as STAR's, as it does at width 768.
data: {seq_len: 128}
train:
  steps: 800
  batch_size: 8
  log_every: 50
  eval_every: 200
optimizer:
  type: muon
  lr: 0.02
  schedule: linear
  warmup_steps: 10
  min_lr: 0
  momentum: 0.85
  betas: [0.8, 0.95]
  groups: [{match: embedding, lr_scale: 16}]
callbacks:
  - {type: specialization, every: 200}
