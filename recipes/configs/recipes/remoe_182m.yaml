# The STAR paper's ReMoE baseline at 182M active parameters.
extends: star_182m
out: runs/remoe_182m
model:
  moe:
    router: {type: remoe}
train:
  recompute: true  # It reserves rows for every pair of token and expert.
