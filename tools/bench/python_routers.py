"""`linear` and STAR in Python. Run as a script, it times their steps against those of the C++ ones,
and a run that Python steps against the time within its steps.
"""

import statistics
import tempfile
import time
from pathlib import Path

import starmoe
from starmoe import Scope, Setup, Tensor, Tokens, Totals, init


@starmoe.register_router("python_linear")
class Linear(starmoe.TopKRouter):
    def build(self, setup: Setup, scope: Scope) -> None:
        shape = (setup.experts, setup.width)
        self.gate = scope.parameter("gate", shape, init.normal(setup.init_std))

    def logits(self, x: Tensor) -> Tensor:
        return x @ self.gate.T


@starmoe.register_router("python_star")
class Star(starmoe.TopKRouter):
    gha_rate = starmoe.option(5e-5, "The basis's step size.")
    updates_before_routing = 1

    def build(self, setup: Setup, scope: Scope) -> None:
        experts, shape = setup.experts, (setup.experts, setup.width)
        self.gate = scope.parameter("gate", shape, init.normal(setup.init_std))
        self.mix = scope.parameter("mix", (experts, experts), init.orthonormal_rows())
        self.alpha = scope.parameter("alpha", (experts,), init.constant(0))
        self.basis = scope.state("basis", shape, init.unit_rows())

    def linear_gate(self) -> Tensor:
        return starmoe.lerp(self.mix @ self.basis, self.gate, self.alpha.sigmoid()[:, None])

    def logits(self, x: Tensor) -> Tensor:
        return x @ self.linear_gate().T

    def observe_inputs(self, tokens: Tokens) -> dict[str, Tensor]:
        return {"hebb": (tokens.x @ self.basis.T).T @ tokens.x}

    def update_before_routing(self, totals: Totals) -> None:
        hebb = totals.per_token("hebb")
        change = hebb - (hebb @ self.basis.T).tril() @ self.basis
        self.basis.copy_(starmoe.normalize(self.basis + self.gha_rate * change))


_ROUNDS, _TURN, _STEPS = 60, 3, 100
_KEYS = {"data.train": ["bundled:fortunes-valid.jsonl"], "train.eval_every": 0}


def time_routers(folder: Path) -> None:
    """The runs take turns of a few steps, so a drift in the machine's speed reaches them all."""
    seconds: dict[str, list[float]] = {}
    runs = {
        name: starmoe.Run(
            "bench_small",
            _KEYS | {"out": folder / name, "model.moe.router.type": name, "train.steps": 10**6,
                     "train.log_every": 10**6, "checkpoint.every": 0},
        )
        for name in ("linear", "python_linear", "star", "python_star")
    }  # fmt: skip
    for _ in range(_ROUNDS):
        for name, run in runs.items():
            start = time.perf_counter()
            run.step(_TURN)
            seconds.setdefault(name, []).append(time.perf_counter() - start)
    for run in runs.values():
        run.close()
    for name in ("linear", "star"):
        ratios = [a / b for a, b in zip(seconds[f"python_{name}"], seconds[name], strict=True)]
        low, median, high = statistics.quantiles(ratios)
        print(f"{name} in Python, over C++: {median:.3f}, with quartiles {low:.3f} and {high:.3f}")


def time_stepping(folder: Path) -> None:
    """A run's tokens_per_second counts the trainer's time alone, so the rest bounds Python's."""
    lines: list[dict[str, float]] = []
    keys = _KEYS | {"out": folder / "stepped", "train.steps": _STEPS + 1, "train.log_every": 1}
    with starmoe.Run("bench_small", keys, callbacks=[lines.append]) as run:
        start = time.perf_counter()
        for _ in range(_STEPS):
            run.step()
        whole = time.perf_counter() - start
        tokens = run.recipe["train"]["batch_size"] * run.recipe["data"]["seq_len"]
    in_steps = sum(tokens / line["tokens_per_second"] for line in lines)
    print(f"stepping from Python, with a callback and a log of each step: {whole / in_steps:.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        time_routers(Path(temporary))
        time_stepping(Path(temporary))
