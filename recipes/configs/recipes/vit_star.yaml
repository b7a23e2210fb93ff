# A ViT with STAR in blocks 8 and 10, as GMoE has them. Set model.init_from, data.train and data.valid.
task: image_classification
model:
  drop_path: 0.1
  moe:
    layers: [8, 10]
    experts: 6
    top_k: 1
    expert_dropout: 0.1
    balance_loss: {type: none}
    router: {type: star, normalize_weights: false}
data:
  label_smoothing: 0.1
train:
  epochs: 10
  batch_size: 32
optimizer:
  lr: 3e-5
  schedule: cosine
  warmup_steps: 0
  betas: [0.9, 0.999]
  weight_decay: 0
checkpoint:
  keep: 1
