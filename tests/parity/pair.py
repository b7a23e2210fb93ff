"""One case, trained by the program and by the oracle from the same weights."""

from functools import cache

from checks import random_corpus
from oracle.model import Oracle
from router_cases import TRAINING
from start import draw_weights, write_checkpoint
from torch_train import train

# fp32 moves a score by about 1e-6 in these runs.
_SAFE_MARGIN = 1e-5


class Pair:
    def __init__(self, starmoe, case, folder, longest=TRAINING):
        self.starmoe, self.case, self.model = starmoe, case, case.model
        self.corpus = random_corpus(folder, self.model.vocab_size, longest)
        self.weights = draw_weights(self.model, case.seed)
        for layer in range(self.model.layers):
            prefix = f"layers.{layer}.moe.router."
            router = {n.removeprefix(prefix): t for n, t in self.weights.items() if prefix in n}
            if router and case.prepare:
                case.prepare(router)
        self.start = write_checkpoint(folder / "start", self.model.recipe(), self.weights)
        self.theirs = cache(self.train_oracle)

    def ours(self, folder, training, *overrides):
        model = self.model.recipe() | {"init_from": self.start}
        seed = f"seed={self.case.seed}"
        return self.starmoe.train(folder / "run", model, training, self.corpus, seed, *overrides)

    def train_oracle(self, training, prepare=lambda _: None):
        """The trained oracle, and its curves. `prepare` may change the oracle before that."""
        oracle = Oracle(self.model, self.case.seed, training)
        oracle.load_state_dict(self.weights)
        prepare(oracle)
        curves = train(oracle, training, self.corpus, end_step=oracle.end_step)
        assert oracle.choices.margin > _SAFE_MARGIN, (
            "rounding could decide a choice: change the seed"
        )
        return oracle, curves
