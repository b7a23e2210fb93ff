# For model.init_from, which gives the shape and the tokenizer. Set that, and data.train.
data:
  seq_len: 256
train:
  steps: 1000
  batch_size: 16
  micro_batch_size: 4
optimizer:
  lr: 1e-4
  warmup_steps: 20
