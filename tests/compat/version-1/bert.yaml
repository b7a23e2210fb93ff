extends: common.yaml
out: bert
task: text_classification
model: {context: 16, dropout: 0.1}
data:
  train: [data/train.csv]
  valid: [data/valid.csv]
  tokenizer: data/words
  text_columns: [text]
  label_column: label
