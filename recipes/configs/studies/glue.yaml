# The STAR paper's GLUE table. Set data.train to the folder that has the tasks' folders.
base:
  extends: glue_star
  model: {init_from: google-bert/bert-large-cased}
  data: {train: [data/glue]}
arms:
  cosine_8: &cosine
    model.moe.capacity_factor: 1.5
    model.moe.drop_order: batch_priority
    model.moe.balance_loss: {type: load_importance, weight: 0.01}
    model.moe.router: {type: cosine, noise: 1}
  cosine_16: {<<: *cosine, model.moe.experts: 16}
  dynmoe:
    model.moe.experts: 16
    model.moe.router: {type: dynmoe, initial_experts: 8, adapt_by_epoch: true}
  star_8: {}
  star_16: {model.moe.experts: 16}
grid:
  data.task: [cola, mrpc, qnli, rte, mnli]
  optimizer.lr: [2e-5, 3e-5, 5e-5]
compare: valid_score
across: data.task
best_over: optimizer.lr
metrics: [valid_acc, valid_experts_per_token]
