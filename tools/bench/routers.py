"""Times a training step with each router against the linear router's, at equal active experts.
The runs take turns of a few steps, so that a drift in the machine's speed reaches them all.
"""

import argparse
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from program import training_parser
from recipe import Model, Moe, Optimizer, Router, Training
from tokens import Corpus, make_corpus

_BATCH_SIZE, _SEQ_LEN = 8, 256
_LOG_EVERY = 5
_TURN = 3 * _LOG_EVERY  # A turn is a new process, so its first line of metrics is not counted.
_SETTLING = 8 * _LOG_EVERY

# Some routers only come near k experts a token. They are set against the line through these.
_LINEAR = [Moe(top_k=k) for k in (1, 2, 3)]
_AT_THEIR_DEFAULTS = (
    "star", "cosine", "expert_choice", "dynmoe", "hash", "top_p", "sinkhorn", "recurrent",
    "novelty", "gain",
)  # fmt: skip
_OTHERS = {
    **{name: Moe(router=Router(name)) for name in _AT_THEIR_DEFAULTS},
    "remoe": Moe(router=Router("remoe", l1_start=1e-3)),  # Its default nears k in a hundred steps.
    "threshold": Moe(router=Router("threshold", warmup_steps=_SETTLING)),
    "quantile_balancing": Moe(balance_type="none", router=Router(quantile_balancing=True)),
    "identity_experts": Moe(top_k=3, router=Router(identity_experts=4)),
    "orthogonality_weight": Moe(router=Router(orthogonality_weight=0.01)),
    "erc_weight": Moe(router=Router(erc_weight=1.0)),
}


@dataclass(frozen=True)
class Turn:
    seconds: float  # The time of one step.
    experts_per_token: float


def take_turn(options: argparse.Namespace, out: Path, moe: Moe, corpus: Corpus, last: int) -> Turn:
    """Continues the run in `out` to step `last`."""
    optimizer = Optimizer(lr=3e-4, schedule="constant", warmup_steps=10)
    training = Training(
        last, _SEQ_LEN, _BATCH_SIZE, _BATCH_SIZE, 0, optimizer, options.precision, options.device
    )
    overrides = (f"train.log_every={_LOG_EVERY}", "checkpoint.keep=1")
    run = options.starmoe.train(out, Model(moe=moe).recipe(), training, corpus, *overrides)
    curves = run.curves()
    steps = range(last - _TURN + 2 * _LOG_EVERY, last + 1, _LOG_EVERY)
    layers = [curve for name, curve in curves.items() if name.endswith("/experts_per_token")]
    return Turn(
        statistics.mean(_BATCH_SIZE * _SEQ_LEN / curves["tokens_per_second"][s] for s in steps),
        statistics.mean(curve[s] for curve in layers for s in steps),
    )


def over_linear(turns: dict[Moe, Turn], moe: Moe) -> float:
    """Divides the turn's time by linear's at as many experts; NaN outside linear's range."""
    known, seconds = [m.top_k for m in _LINEAR], [turns[m].seconds for m in _LINEAR]
    linear = np.interp(turns[moe].experts_per_token, known, seconds, left=np.nan, right=np.nan)
    return float(turns[moe].seconds / linear)


def report(names: dict[Moe, str], rounds: list[dict[Moe, Turn]]) -> None:
    print("| Router | Experts a token | Step, ms | Over linear's, median | Quartiles | Rounds |")
    print("|---|--:|--:|--:|--:|--:|")
    for moe, name in names.items():
        active = statistics.mean(turns[moe].experts_per_token for turns in rounds)
        seconds = statistics.median(turns[moe].seconds for turns in rounds)
        ratios = np.array([over_linear(turns, moe) for turns in rounds])
        low, median, high = np.nanquantile(ratios, [0.25, 0.5, 0.75])
        ratio = "|" if moe in _LINEAR else f"{median:.3f} | {low:.3f} to {high:.3f}"
        count = np.isfinite(ratios).sum()
        print(f"| `{name}` | {active:.2f} | {1000 * seconds:.1f} | {ratio} | {count} |")


def main() -> None:
    parser = training_parser(__doc__)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--routers", nargs="+", choices=list(_OTHERS), default=list(_OTHERS))
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")

    names = dict.fromkeys(_LINEAR, "linear") | {_OTHERS[name]: name for name in options.routers}
    ends = [_SETTLING + turn * _TURN for turn in range(options.rounds + 1)]
    tokens = _BATCH_SIZE * _SEQ_LEN
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = make_corpus(options.text, folder, Model().vocab_size, ends[-1] * tokens, tokens)
        runs = {moe: folder / f"run-{index}" for index, moe in enumerate(names)}
        rounds = [
            {moe: take_turn(options, out, moe, corpus, last) for moe, out in runs.items()}
            for last in ends
        ]
    report(names, rounds[1:])


if __name__ == "__main__":
    main()
