# Every router on text, each at its own best rate. The model is half as wide as the quick start's.
base:
  extends: quickstart
  model: {layers: 2, width: 64, heads: 2, vocab_size: 2048, moe: {expert_width: 64}}
  train: {steps: 400, log_every: 50, eval_every: 0}
  checkpoint: {every: 0}
  callbacks: []
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
arms:
  linear: {model.moe.router.type: linear}
  linear_normalized: {model.moe.router: {type: linear, normalize_weights: true}}
  cosine: {model.moe.router.type: cosine}
  expert_choice: {model.moe.router.type: expert_choice}
  remoe: {model.moe.router.type: remoe}
  dynmoe: {model.moe.router.type: dynmoe}
  star: {}
  star_pca: {model.moe.router.basis_init: pca}
  hash: {model.moe.router.type: hash}
grid:
  optimizer.lr: [0.015, 0.03, 0.06]
best_over: optimizer.lr
twins: true
metrics: [router/*/load_entropy, router/*/captured_variance, router/*/input_mean_share]
