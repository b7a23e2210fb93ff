# The benchmark's small shape, which `starmoe bench` takes by default.
out: runs/bench_small
model:
  layers: 4
  width: 256
  heads: 4
  kv_heads: 4
  vocab_size: 8192
  init_std: 0.02
  moe:
    experts: 8
    top_k: 2
    expert_width: 512
    router: {type: linear}
data:
  seq_len: 256
train:
  batch_size: 8
optimizer:
  lr: 1e-5  # Low, so that routing changes little while it is timed.
  schedule: constant
  warmup_steps: 0
