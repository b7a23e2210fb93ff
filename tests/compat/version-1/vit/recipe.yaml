version: "0.1.0"
task: image_classification
out: vit
seed: 0
device: cpu
precision: fp32
cuda:
  cutlass: true
  graphs: false
model:
  family: vit
  init_from: ""
  layers: 2
  width: 8
  heads: 2
  ffn_width: 8
  image:
    size: 8
    patch: 4
    resize: 8
    keep_aspect: false
    filter: bilinear
    mean: [0.5, 0.5, 0.5]
    std: [0.5, 0.5, 0.5]
  labels: [blue, red]
  dropout: 0.0
  attention_dropout: 0.0
  drop_path: 0.0
  norm_eps: 1.0e-05
  init_std: 0.3
  moe:
    layers: [0]
    experts: 4
    top_k: 2
    capacity_factor: 0.0
    drop_order: weight
    balance_loss:
      type: switch
      weight: 0.01
    z_loss_weight: 0.0
    from_dense: copy
    expert_width: 8
    expert_dropout: 0.0
    shared_width: 0
    shared_gate: false
    router:
      type: star
      score: softmax
      normalize_weights: false
      weight_scale: 1.0
      bias_rate: 0.0
      groups: 1
      top_groups: 1
      jitter: 0.0
      noise: 0.0
      mix: learned
      interpolate: true
      update: before_route
      gha_rule: fixed
      gha_rate: 0.01
      gha_decay_steps: 0
      gha_iterations: 1
data:
  train: [data/photos]
  valid: [data/photos]
  valid_fraction: 0.0
  classes: ""
  least_crop_area: 0.08
  flip: true
  skip_broken: false
  workers: 0
  label_smoothing: 0.0
  shuffle: true
  valid_samples: 0
train:
  epochs: 0
  steps: 6
  batch_size: 4
  micro_batch_size: 4
  recompute: false
  log_every: 1
  eval_every: 3
  time_limit_minutes: 0.0
optimizer:
  lr: 0.01
  schedule: cosine
  warmup_steps: 2
  min_lr: 0.001
  betas: [0.9, 0.95]
  eps: 0.0001
  weight_decay: 0.1
  clip_norm: 1.0
parallel:
  expert_ranks: 1
  timeout_seconds: 600.0
checkpoint:
  every: 3
  keep: 0
  select: last
callbacks: []
