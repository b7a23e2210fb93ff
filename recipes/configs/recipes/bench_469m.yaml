# The shape of star_469m, in micro-batches that leave PyTorch room on a GPU of 80 GB.
extends: bench_182m
out: runs/bench_469m
model:
  layers: 24
  width: 1024
  heads: 16
  moe: {expert_width: 4096}
train:
  micro_batch_size: 8
