# The STAR paper's larger language model: 469M active parameters of 2.6B.
extends: star_182m
out: runs/star_469m
model:
  layers: 24
  width: 1024
  heads: 16
  moe:
    expert_width: 4096
train:
  micro_batch_size: 16
