# The STAR paper's ReMoE baseline at 469M active parameters.
extends: star_469m
out: runs/remoe_469m
model:
  moe:
    router: {type: remoe}
train:
  recompute: true  # It reserves rows for every pair of token and expert.
