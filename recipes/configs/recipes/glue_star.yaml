# The glue recipe with STAR at (8,4) in layer 10.
extends: glue
model:
  moe:
    layers: [10]
    experts: 8
    top_k: 4
    expert_dropout: 0.1
    balance_loss: {type: none}
    router: {type: star, normalize_weights: true}
