# The matched pair of top1_vs_top2 under each kind of gate, each at its own best rate.
base:
  extends: quickstart
  model: {layers: 2, width: 64, heads: 2, vocab_size: 2048, moe: {router: {type: linear}}}
  train: {steps: 400, log_every: 50, eval_every: 0}
  checkpoint: {every: 0}
  callbacks: []
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
arms:
  top1_raw: &top1 {model.moe: {experts: 4, expert_width: 128, top_k: 1}}
  top2_raw: &top2 {model.moe: {experts: 8, expert_width: 64, top_k: 2}}
  top1_normalized: {<<: *top1, model.moe.router.normalize_weights: true}
  top2_normalized: {<<: *top2, model.moe.router.normalize_weights: true}
  top1_straight_through: {<<: *top1, model.moe.router.straight_through: true}
  top2_straight_through: {<<: *top2, model.moe.router.straight_through: true}
grid:
  optimizer.lr: [0.015, 0.03, 0.06]
best_over: optimizer.lr
effects:
  - {name: "top-2 for top-1, raw", from: [top1_raw], to: [top2_raw]}
  - {name: "top-2 for top-1, normalized", from: [top1_normalized], to: [top2_normalized]}
  - name: "top-2 for top-1, straight-through"
    from: [top1_straight_through]
    to: [top2_straight_through]
