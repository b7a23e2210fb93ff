# The same for two cores.
extends: star_ablations
base: {extends: ginc_small}
