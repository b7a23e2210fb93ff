# Linear against STAR on GINC with top 1 of 40 experts, each at its own best rate, beside a balanced
# linear router and a hash of the token.
base:
  extends: ginc_small
  model: {moe: {experts: 40, top_k: 1}}
  train: {eval_every: 0}
  callbacks: [{type: specialization, tokens: 32768}]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
arms:
  linear: {model.moe.router.type: linear}
  star: {}
  balanced: {model.moe.router.type: linear, model.moe.balance_loss.type: switch}
  hash: {model.moe.router.type: hash}
grid:
  model.layers: [1, 2]
  optimizer.lr: [0.01, 0.02, 0.04]
best_over: optimizer.lr
effects:
  - {name: star for linear, from: [linear], to: [star]}
  - {name: balanced for linear, from: [linear], to: [balanced]}
  - {name: hash for linear, from: [linear], to: [hash]}
metrics:
  - specialization/0/property_information
  - specialization/0/entity_information
  - specialization/1/property_information
  - specialization/1/entity_information
  - specialization/*/normalized_entropy
