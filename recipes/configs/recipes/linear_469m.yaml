# The STAR paper's linear baseline at 469M active parameters.
extends: star_469m
out: runs/linear_469m
model:
  moe:
    router: {type: linear}
