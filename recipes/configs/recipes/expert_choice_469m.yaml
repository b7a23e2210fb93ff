# The STAR paper's expert-choice baseline at 469M active parameters.
# The paper evaluates it non-causally: for that, set model.moe.router.evaluation=non_causal.
extends: star_469m
out: runs/expert_choice_469m
model:
  moe:
    router: {type: expert_choice}
