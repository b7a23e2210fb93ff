# glue_star with the paper's baseline: a cosine router with noise, a capacity and a balance loss.
extends: glue_star
model:
  moe:
    capacity_factor: 1.5
    drop_order: batch_priority
    balance_loss: {type: load_importance, weight: 0.01}
    router: {type: cosine, noise: 1}
