# STAR on GINC, whose hidden states show what the experts specialise in. The model has the size of
# GINC's 4-layer GPT-2, and trains for five epochs with no balance loss.
out: runs/ginc
model:
  layers: 4
  width: 768
  heads: 12
  init_std: 0.02
  moe:
    experts: 10
    top_k: 2
    expert_width: 3072
    balance_loss: {type: none}
    router: {type: star}
data: {type: ginc, seq_len: 1024}
train:
  steps: 6250
  batch_size: 8
  log_every: 50
  eval_every: 500
optimizer:
  lr: 8e-4
  warmup_steps: 200
  weight_decay: 0  # It would shrink a learned R and not a fixed one, and so blur the ablations.
checkpoint:
  every: 1000
callbacks:
  - {type: specialization, every: 500}
