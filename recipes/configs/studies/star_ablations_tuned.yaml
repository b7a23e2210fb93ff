# STAR with one part changed at a time, on GINC, each at its own best rate.
base:
  extends: ginc_small
  train: {eval_every: 0}
  callbacks: [{type: specialization, tokens: 32768}]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
arms:
  star: {}
  identity_mix: {model.moe.router.mix: identity}
  fixed_mix: {model.moe.router.mix: fixed}
  no_interpolation: {model.moe.router.interpolate: false}
  random_basis: {model.moe.router.update: never}
  pca_start: {model.moe.router.basis_init: pca}
  decaying_rate: {model.moe.router: {gha_rate: 2e-4, gha_final_rate: 2e-5}}
  tracking: {model.moe.router: {gha_rule: scale_free, gha_rate: 0.02}}
grid:
  optimizer.lr: [0.01, 0.02, 0.04]
best_over: optimizer.lr
twins: true
metrics:
  - specialization/*/property_information
  - router/*/captured_variance
  - router/*/energy_cv
