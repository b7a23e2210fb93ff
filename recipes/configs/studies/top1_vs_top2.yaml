# The Coherent Overlap paper's controlled study, on 20M tokens. Set data.train and data.valid.
# top1 and top2 are its pair. With the next six they make a 2 x 2 x 2 design in the number of
# experts, their width and k. top4 goes on along the pair's line, and dense has top1's FLOPs.
base:
  model:
    layers: 6
    width: 512
    heads: 8
    init_std: 0.02
    moe:
      balance_loss: {type: switch, weight: 0.01}
      # A lone gate that is normalised is always 1, so the task could not teach the router.
      router: {type: linear, normalize_weights: false}
  data:
    train: [data/train.jsonl]
    valid: [data/valid.jsonl]
    seq_len: 512
    valid_samples: 1024
  train: {steps: 2440, batch_size: 16, log_every: 20, eval_every: 305}
  optimizer: {lr: 1e-3, warmup_steps: 120}
  checkpoint: {keep: 1}
  callbacks: [{type: probes, every: 610}]
arms:
  top1: {model.moe: {experts: 4, expert_width: 1024, top_k: 1}}
  top2: {model.moe: {experts: 8, expert_width: 512, top_k: 2}}
  few_narrow_top1: {model.moe: {experts: 4, expert_width: 512, top_k: 1}}
  few_narrow_top2: {model.moe: {experts: 4, expert_width: 512, top_k: 2}}
  few_wide_top2: {model.moe: {experts: 4, expert_width: 1024, top_k: 2}}
  many_narrow_top1: {model.moe: {experts: 8, expert_width: 512, top_k: 1}}
  many_wide_top1: {model.moe: {experts: 8, expert_width: 1024, top_k: 1}}
  many_wide_top2: {model.moe: {experts: 8, expert_width: 1024, top_k: 2}}
  top4: {model.moe: {experts: 16, expert_width: 256, top_k: 4}}
  dense: {model.ffn_width: 1024, model.moe: {layers: [], experts: 1, expert_width: 1024, top_k: 1}}
matched: [top1, top2]
effects:
  - name: top-2 for top-1
    from: [few_narrow_top1, top1, many_narrow_top1, many_wide_top1]
    to: [few_narrow_top2, few_wide_top2, top2, many_wide_top2]
  - name: twice the experts
    from: [few_narrow_top1, few_narrow_top2, top1, few_wide_top2]
    to: [many_narrow_top1, top2, many_wide_top1, many_wide_top2]
  - name: twice the expert width
    from: [few_narrow_top1, few_narrow_top2, many_narrow_top1, top2]
    to: [top1, few_wide_top2, many_wide_top1, many_wide_top2]
metrics:
  - probes/*/essi
  - probes/*/essi_null
  - probes/macro/coherence
  - probes/macro/factorial/d
  - probes/macro/frozen_route/gain
