# The STAR paper's expert-choice baseline at 182M active parameters.
# The paper evaluates it non-causally: for that, set model.moe.router.evaluation=non_causal.
extends: star_182m
out: runs/expert_choice_182m
model:
  moe:
    router: {type: expert_choice}
