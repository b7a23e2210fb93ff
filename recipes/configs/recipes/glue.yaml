# BERT on a GLUE task, by EMoE's protocol. Set model.init_from, data.task and data.train.
task: text_classification
data:
  seq_len: 128
train:
  epochs: 10
  batch_size: 32
optimizer:
  lr: 3e-5
  schedule: linear
  min_lr: 0
  warmup_steps: 0
  betas: [0.9, 0.999]
  weight_decay: 0
  clip_norm: 0
checkpoint:
  keep: 1
  select: best
