# STAR with one part changed at a time, on GINC.
base:
  extends: ginc
  checkpoint: {keep: 1}
arms:
  star: {}
  identity_mix: {model.moe.router.mix: identity}
  fixed_mix: {model.moe.router.mix: fixed}
  no_interpolation: {model.moe.router.interpolate: false}
  random_basis: {model.moe.router.update: never}
  iterations_3: {model.moe.router.gha_iterations: 3}
  iterations_10: {model.moe.router.gha_iterations: 10}
metrics:
  - specialization/*/property_information
  - specialization/*/normalized_entropy
  - router/*/captured_variance
  - router/*/energy_cv
