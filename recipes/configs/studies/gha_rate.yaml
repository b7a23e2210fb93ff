# How fast should STAR's basis move? The quick start's model with a linear router, with STAR at the
# paper's rate, and with bases that really track their inputs.
base:
  extends: quickstart
  train: {log_every: 100, eval_every: 0}
  checkpoint: {keep: 1}
  callbacks: []
arms:
  linear: {model.moe.router.type: linear}
  star: {}
  scale_free_0.02: {model.moe.router: {gha_rule: scale_free, gha_rate: 0.02}}
  scale_free_0.2: {model.moe.router: {gha_rule: scale_free, gha_rate: 0.2}}
metrics: [router/*/captured_variance]
