# The benchmark's shape with many small experts.
extends: bench_small
out: runs/bench_fine
model:
  moe: {experts: 64, top_k: 8, expert_width: 128}
