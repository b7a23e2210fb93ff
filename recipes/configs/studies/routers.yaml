# Every router in the STAR paper's 182M model, at one learning rate. Set data.train and data.valid.
base:
  extends: star_182m
  data: {valid: [data/pile_valid_text_document], valid_samples: 4096}
  checkpoint: {keep: 1}
arms:
  linear: {model.moe.router.type: linear}
  linear_normalized: {model.moe.router: {type: linear, normalize_weights: true}}
  cosine: {model.moe.router.type: cosine}
  expert_choice: {model.moe.router.type: expert_choice}
  expert_choice_batch: {model.moe.router: {type: expert_choice, evaluation: non_causal}}
  remoe: {model.moe.router.type: remoe, train.recompute: true}
  dynmoe: {model.moe.router.type: dynmoe, train.recompute: true}
  star: {}
  hash: {model.moe.router.type: hash}
  top_p: {model.moe.router.type: top_p, train.recompute: true}
  threshold: {model.moe.router.type: threshold, train.recompute: true}
  sinkhorn: {model.moe.router.type: sinkhorn}
  recurrent: {model.moe.router.type: recurrent}
  novelty: {model.moe.router.type: novelty}
  gain: {model.moe.router.type: gain, train.recompute: true}
metrics: [router/*/experts_per_token, valid_experts_per_token, router/*/load_entropy]
