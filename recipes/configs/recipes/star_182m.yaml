# The STAR paper's smaller language model: 182M active parameters of 777M, on 31B tokens.
# The paper trains on the Pile with GPT-2's tokenizer. Point data.train at your Megatron shards.
out: runs/star_182m
model:
  layers: 12
  width: 768
  heads: 12
  kv_heads: 4
  vocab_size: 51200
  rope_theta: 1e6
  init_std: 0.01
  moe:
    experts: 8
    top_k: 1
    expert_width: 3072
    balance_loss: {type: switch, weight: 0.01}
    router: {type: star}
data:
  train: [data/pile_text_document]
  seq_len: 1024
train:
  steps: 60_000
  batch_size: 512
  micro_batch_size: 32
  log_every: 50
  eval_every: 1000
optimizer:
  lr: 4e-4
  min_lr: 5e-5
  warmup_steps: 600
  betas: [0.9, 0.999]
  weight_decay: 0.01
checkpoint:
  every: 1000
