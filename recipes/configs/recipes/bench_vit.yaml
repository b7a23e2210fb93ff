# ViT-B/16 with experts in every other layer and random weights, to benchmark a GPU.
out: runs/bench_vit
task: image_classification
model:
  moe: {layers: [1, 3, 5, 7, 9, 11], experts: 8, top_k: 2, router: {type: linear}}
train:
  batch_size: 64
optimizer:
  lr: 1e-5
  schedule: constant
  warmup_steps: 0
