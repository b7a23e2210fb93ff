# The paper's three ablations of STAR at (8,4). Set data.train as for the glue study.
base:
  extends: glue_star
  model: {init_from: google-bert/bert-large-cased}
  data: {train: [data/glue]}
arms:
  star: {}
  identity_mix: {model.moe.router.mix: identity}
  no_interpolation: {model.moe.router.interpolate: false}
  random_basis: {model.moe.router.update: never}
grid:
  data.task: [cola, mrpc, qnli, rte, mnli]
  optimizer.lr: [2e-5, 3e-5, 5e-5]
compare: valid_score
across: data.task
best_over: optimizer.lr
metrics: [valid_acc, valid_experts_per_token]
