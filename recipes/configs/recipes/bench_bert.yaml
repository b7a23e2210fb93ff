# BERT-base with experts in every other layer and random weights, to benchmark a GPU.
out: runs/bench_bert
task: text_classification
model:
  vocab_size: 30522
  dropout: 0.1
  attention_dropout: 0.1
  moe: {layers: [1, 3, 5, 7, 9, 11], experts: 8, top_k: 2, router: {type: linear}}
data:
  seq_len: 128
train:
  batch_size: 128
optimizer:
  lr: 1e-5
  schedule: constant
  warmup_steps: 0
