# Every router in the quick start's model, for two cores.
extends: routers
base:
  extends: quickstart
  data: {valid: ["bundled:fortunes-valid.jsonl"], valid_samples: 0}
  train: {log_every: 100, eval_every: 0}
  callbacks: []
