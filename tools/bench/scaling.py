"""Times training on several ranks against one, each rank with one thread or GPU and the same
micro-batch. The layouts take turns, so that a drift in the machine's speed reaches them all.
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from program import training_parser
from recipe import Model, Moe, Optimizer, Router, Training
from tokens import Corpus, make_corpus

_MICRO_BATCH, _SEQ_LEN = 8, 256
_WARMUP = 10  # After this many steps, twice as many are timed.
_MODEL = Model(moe=Moe(router=Router("star")))


def measure(
    options: argparse.Namespace, folder: Path, corpus: Corpus, ranks: int, expert_ranks: int
) -> tuple[float, float]:
    """Returns tokens per second, and the bytes that rank 0 sent in a step."""
    optimizer = Optimizer(lr=3e-4, schedule="constant", warmup_steps=_WARMUP)
    steps, batch = 3 * _WARMUP, ranks * _MICRO_BATCH
    training = Training(
        steps, _SEQ_LEN, batch, _MICRO_BATCH, 0, optimizer, options.precision, options.device
    )
    layout = ("--ranks", str(ranks), f"parallel.expert_ranks={expert_ranks}")
    run = options.starmoe.train(
        folder / "run", _MODEL.recipe(), training, corpus, *layout, f"train.log_every={_WARMUP}"
    )
    curves = run.curves()
    shutil.rmtree(folder / "run")
    rates = [rate for step, rate in curves["tokens_per_second"].items() if step > _WARMUP]
    return statistics.harmonic_mean(rates), curves.get("sent_bytes", {}).get(steps, 0)


def main() -> None:
    parser = training_parser(__doc__)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "int16"], default="auto")
    parser.add_argument("--ranks", type=int, choices=[2, 4, 8], default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    os.environ["OMP_NUM_THREADS"] = "1"
    layouts = [(1, 1), (options.ranks, 1), (options.ranks, options.ranks)]
    tokens = options.ranks * _MICRO_BATCH * _SEQ_LEN
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus = make_corpus(options.text, folder, _MODEL.vocab_size, 3 * _WARMUP * tokens, tokens)
        rounds = [
            [measure(options, folder, corpus, *layout) for layout in layouts]
            for _ in range(options.rounds)
        ]
    print(
        "| Ranks | Expert ranks | Tokens/s, median | Of ideal, median | Range | Sent, MB a step |"
    )
    print("|--:|--:|--:|--:|--:|--:|")
    for index, (ranks, expert_ranks) in enumerate(layouts):
        rate = statistics.median(turns[index][0] for turns in rounds)
        shares = [turns[index][0] / (ranks * turns[0][0]) for turns in rounds]
        print(
            f"| {ranks} | {expert_ranks} | {rate:,.0f} | {statistics.median(shares):.0%} "
            f"| {min(shares):.0%} to {max(shares):.0%} | {rounds[-1][index][1] / 1e6:.1f} |"
        )


if __name__ == "__main__":
    main()
