# Every router on text, each at its own best rate. The model is half as wide as the quick start's.
# Each arm's experts are as wide as makes the FLOPs that it really uses equal linear's, within 3%.
base:
  extends: quickstart
  model: {layers: 2, width: 64, heads: 2, vocab_size: 2048, moe: {expert_width: 64}}
  train: {steps: 400, log_every: 50, eval_every: 0}
  checkpoint: {every: 0}
  callbacks: [{type: probes, measures: [factorial]}]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
arms:
  linear: {model.moe.router.type: linear}
  linear_normalized: {model.moe.router: {type: linear, normalize_weights: true}}
  cosine: {model.moe: {expert_width: 62, router: {type: cosine, projection_width: 16}}}
  expert_choice: {model.moe: {expert_width: 60, router: {type: expert_choice}}}
  remoe: {model.moe: {expert_width: 66, router: {type: remoe}}}
  dynmoe: {model.moe: {expert_width: 128, router: {type: dynmoe}}}
  star: {}
  star_pca: {model.moe.router.basis_init: pca}
  hash: {model.moe.router.type: hash}
  top_p: {model.moe.router.type: top_p}
  threshold: {model.moe: {expert_width: 60, router: {type: threshold}}}
  sinkhorn: {model.moe.router.type: sinkhorn}
  recurrent: {model.moe: {expert_width: 58, router: {type: recurrent, state_width: 16}}}
  novelty: {model.moe: {expert_width: 58, router: {type: novelty}}}
  gain: {model.moe: {expert_width: 63, router: {type: gain}}}
  quantile_balancing:
    model.moe:
      balance_loss: {type: none}
      router: {type: linear, quantile_balancing: true, score: sigmoid, normalize_weights: true}
  identity_experts:
    model.moe: {top_k: 3, expert_width: 60, router: {type: linear, identity_experts: 4}}
  zero_experts: {model.moe: {top_k: 3, expert_width: 60, router: {type: linear, zero_experts: 4}}}
  orthogonality: {model.moe.router: {type: linear, orthogonality_weight: 0.1}}
  erc: {model.moe.router: {type: linear, erc_weight: 1}}
grid:
  optimizer.lr: [0.015, 0.03, 0.06]
best_over: optimizer.lr
twins: true
metrics: [router/*/load_entropy, router/*/captured_variance, probes/macro/factorial/d]
