# The 182M model cut to two layers and two sequences, to benchmark a CPU.
extends: bench_182m
out: runs/bench_paper
model:
  layers: 2
train:
  batch_size: 2
  micro_batch_size: 2
