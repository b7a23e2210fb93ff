device: cpu
precision: fp32
model:
  layers: 2
  width: 8
  heads: 2
  ffn_width: 8
  init_std: 0.3
  moe: {layers: [0], experts: 4, top_k: 2, router: {type: star, gha_rate: 0.01}}
train: {steps: 6, batch_size: 4, log_every: 1, eval_every: 3}
optimizer: {lr: 0.01, warmup_steps: 2, eps: 1e-4}
checkpoint: {every: 3, keep: 0}
