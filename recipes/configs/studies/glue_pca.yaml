# STAR's basis from a random start and from the PCA start, on MRPC. To suit two cores, only the top
# four layers of BERT-base train, for under an epoch. Set data.train as for the glue study.
base:
  extends: glue_star
  model: {init_from: google-bert/bert-base-uncased}
  data: {task: mrpc, train: [data/glue]}
  train:
    epochs: 0
    steps: 200
    batch_size: 16
    freeze: ["embedding*", positions, segments, "layers.[0-7].*"]
  optimizer: {lr: 5e-5, warmup_steps: 20, clip_norm: 1}
arms:
  star: {}
  star_pca: {model.moe.router.basis_init: pca}
compare: valid_score
metrics: [valid_acc, router/*/captured_variance, router/*/load_entropy]
