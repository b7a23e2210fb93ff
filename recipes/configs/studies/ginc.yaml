# Linear against STAR on GINC, as the number of experts grows. The third arm's basis really tracks.
base:
  extends: ginc
  checkpoint: {keep: 1}
arms:
  linear: {model.moe.router.type: linear}
  star: {}
  star_tracking: {model.moe.router: {gha_rule: scale_free, gha_rate: 0.02}}
grid:
  model.moe.experts: [10, 20, 30, 40]
  model.moe.top_k: [1, 2, 4]
metrics:
  - specialization/*/property_information
  - specialization/*/normalized_entropy
  - router/*/captured_variance
