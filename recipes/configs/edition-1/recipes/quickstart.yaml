# A small STAR model on English quotations: about two minutes on two cores.
out: runs/quickstart
model:
  layers: 3
  width: 128
  heads: 4
  vocab_size: 4096
  tie_embeddings: true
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
  steps: 800
  batch_size: 16
  log_every: 20
  eval_every: 200
optimizer:
  lr: 5e-3
  warmup_steps: 40
callbacks:
  - {type: sample, prompt: "The"}
  - {type: expert_usage}
