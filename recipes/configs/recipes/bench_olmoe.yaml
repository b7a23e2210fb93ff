# OLMoE's width and experts, cut from 16 layers to 4 to fit a GPU of 80 GB.
extends: bench_182m
out: runs/bench_olmoe
model:
  layers: 4
  width: 2048
  heads: 16
  kv_heads: 16
  moe: {experts: 64, top_k: 8, expert_width: 1024}
train:
  micro_batch_size: 16
