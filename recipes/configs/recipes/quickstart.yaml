# A small STAR model on English quotations: under a minute on two cores.
out: runs/quickstart
model:
  layers: 3
  width: 128
  heads: 4
  vocab_size: 4096
  moe:
    experts: 8
    top_k: 2
    expert_width: 128
    router: {type: star}
data:
  train: ["bundled:fortunes-train.jsonl"]
  valid: ["bundled:fortunes-valid.jsonl"]
  seq_len: 128
train:
  steps: 200
  batch_size: 16
  log_every: 10
  eval_every: 50
optimizer:
  type: muon
  lr: 0.02
  schedule: linear
  warmup_steps: 10
  min_lr: 0
  momentum: 0.85  # A run of a few hundred steps wants a short memory.
  betas: [0.8, 0.95]
  groups:
    - {match: embedding, lr_scale: 16, weight_decay: 0}  # They start 50 times as large as the rest.
callbacks:
  - {type: sample, prompt: "The"}
  - {type: expert_usage}
  - {type: churn, every: 50}
