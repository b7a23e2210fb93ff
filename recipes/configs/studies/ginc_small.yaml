# Four points of the ginc study's grid, for two cores.
extends: ginc
base: {extends: ginc_small}
grid:
  model.moe.experts: [10, 40]
  model.moe.top_k: [1, 2]
