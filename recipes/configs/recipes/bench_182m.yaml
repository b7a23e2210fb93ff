# The shape of star_182m with the linear router, to benchmark a GPU of 80 GB.
extends: bench_small
out: runs/bench_182m
model:
  layers: 12
  width: 768
  heads: 12
  kv_heads: 4
  vocab_size: 51200
  init_std: 0.01
  moe: {experts: 8, top_k: 1, expert_width: 3072}
data:
  seq_len: 1024
train:
  batch_size: 64
  micro_batch_size: 32  # PyTorch's logits leave no room for more.
