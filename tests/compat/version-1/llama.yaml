extends: common.yaml
out: llama
model: {moe: {expert_width: 8}}
data: {train: [data/train.txt], valid: [data/valid.txt], seq_len: 8, tokenizer: data/words}
