# top1_vs_top2 at a quarter of its width, for two cores. It reads the quick start's text unless you
# set data.train and data.valid.
extends: top1_vs_top2
base:
  extends: quickstart
  data:
    train: ["bundled:fortunes-train.jsonl"]
    valid: ["bundled:fortunes-valid.jsonl"]
    seq_len: 128
  model: {layers: 3, width: 128, heads: 4, embedding_init_std: 1, output_init_std: 0}
  train: {steps: 400, eval_every: 100}
  optimizer: {lr: 0.02, warmup_steps: 10}
  callbacks: [{type: probes, every: 100}]
arms:
  top1: {model.moe: {experts: 4, expert_width: 256, top_k: 1}}
  top2: {model.moe: {experts: 8, expert_width: 128, top_k: 2}}
  few_narrow_top1: {model.moe: {experts: 4, expert_width: 128, top_k: 1}}
  few_narrow_top2: {model.moe: {experts: 4, expert_width: 128, top_k: 2}}
  few_wide_top2: {model.moe: {experts: 4, expert_width: 256, top_k: 2}}
  many_narrow_top1: {model.moe: {experts: 8, expert_width: 128, top_k: 1}}
  many_wide_top1: {model.moe: {experts: 8, expert_width: 256, top_k: 1}}
  many_wide_top2: {model.moe: {experts: 8, expert_width: 256, top_k: 2}}
  top4: {model.moe: {experts: 16, expert_width: 64, top_k: 4}}
  dense: {model.ffn_width: 256, model.moe: {layers: [], experts: 1, expert_width: 256, top_k: 1}}
