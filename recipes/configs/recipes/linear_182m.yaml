# The STAR paper's linear baseline at 182M active parameters.
extends: star_182m
out: runs/linear_182m
model:
  moe:
    router: {type: linear}
optimizer:
  lr: 5e-4
