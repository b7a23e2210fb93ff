# A small ViT with STAR, from scratch on Fashion-MNIST, whose folders tools/fashion_mnist.py makes.
task: image_classification
model:
  layers: 4
  width: 64
  heads: 2
  ffn_width: 128
  image: {size: 32, patch: 8}  # The photos have 28 pixels, and the corruptions need 32.
  moe:
    layers: [0, 2]
    experts: 6
    top_k: 1
    balance_loss: {type: none}
    router: {type: star, normalize_weights: false, basis_init: pca, gha_rule: scale_free}
data:
  train: [data/fashion/train]
  valid: [data/fashion/test]
  label_smoothing: 0.1
  least_crop_area: 1  # Every photo is centred, and as large as the others.
  flip: false
train:
  steps: 3000
  batch_size: 128
  log_every: 100
  eval_every: 0
optimizer:
  type: muon
  lr: 0.005
  schedule: linear
  warmup_steps: 50
  min_lr: 0
checkpoint:
  every: 0
