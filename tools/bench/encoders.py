"""Times whole steps of fine-tuning, of BERT on MRPC or of a ViT on photos: starmoe and
transformers, each in its own process, on the same batches. Prints a Markdown table.

starmoe decodes photos while it is timed, whereas transformers gets its batches ready-made.
BERT's peers get the same tokens in rows of one length, and one more gets them padded. Every
contender runs once, and then starmoe and the fastest peer take further turns.
"""

import argparse
import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from contest import PEER_ENVIRONMENT, FineTuning, Step
from program import Program, Run, make_parser

_DEFAULT_MODELS = {"bert": "google-bert/bert-base-uncased", "vit": "google/vit-base-patch16-224"}


def time_starmoe(starmoe: Program, job: FineTuning, tokens: list[int], folder: Path) -> list[Step]:
    """starmoe logs only rates, so `tokens` gives the size of each batch, to recover seconds."""
    texts, photos = {"task": "mrpc", "seq_len": job.seq_len}, {"least_crop_area": 1, "flip": False}
    data = {"train": [job.data], "shuffle": False, "valid_samples": 1}
    recipe = {
        "out": folder / "run",
        "device": job.device,
        "precision": job.precision,
        "model": {"init_from": job.model},
        "data": {**data, **(texts if job.family == "bert" else photos)},
        "train": {
            "steps": job.steps,
            "batch_size": job.batch_size,
            "micro_batch_size": job.batch_size,
            "log_every": 1,
        },
        "optimizer": job.optimizer.recipe(),
        "checkpoint": {"every": job.steps},
    }
    (folder / "recipe.json").write_text(json.dumps(recipe, default=str))
    shutil.rmtree(folder / "run", ignore_errors=True)
    starmoe("train", folder / "recipe.json")
    rates = Run(folder / "run").curves()["tokens_per_second"].values()
    return [Step(count, count / rate) for count, rate in zip(tokens, rates, strict=True)]


def time_transformers(
    job: FineTuning, folder: Path, equal_lengths: bool, compiled: bool
) -> list[Step]:
    request, result = folder / "job", folder / "result"
    request.write_bytes(pickle.dumps((job, equal_lengths, compiled)))
    peer = Path(__file__).with_name("encoder_peer.py")
    environment = os.environ | PEER_ENVIRONMENT
    subprocess.run([sys.executable, peer, request, result], env=environment, check=True)
    steps: list[Step] = pickle.loads(result.read_bytes())
    return steps


def _rate(steps: list[Step]) -> float:
    return statistics.median(step.tokens / step.seconds for step in steps)


def report(results: dict[str, list[Step]]) -> None:
    print("| Contender | Seconds a step, median | Range | Tokens/s, median |")
    print("|---|--:|--:|--:|")
    rates = {}
    for name, steps in results.items():
        seconds = [step.seconds for step in steps]
        rates[name] = _rate(steps)
        print(
            f"| {name} | {statistics.median(seconds):.3f} "
            f"| {min(seconds):.3f} to {max(seconds):.3f} | {rates[name]:,.0f} |"
        )
    print("\nPadding does not count as tokens.\n")
    own_name, ours = rates.popitem()  # starmoe comes last.
    for name, rate in rates.items():
        print(f"- {own_name}: {ours / rate:.2f} times the tokens/s of {name}")


def contest(options: argparse.Namespace, job: FineTuning, folder: Path) -> dict[str, list[Step]]:
    """Returns each contender's timed steps."""
    timed = slice(options.warmup, None)
    peers = {
        f"transformers, {precision}{', compiled' * compiled}": (precision, compiled)
        for precision in options.peers
        for compiled in (False, True)[: 1 + options.compiled]
    }

    def turn_of(name: str, equal_lengths: bool = True) -> list[Step]:
        precision, compiled = peers[name]
        return time_transformers(replace(job, precision=precision), folder, equal_lengths, compiled)

    firsts = {name: turn_of(name) for name in peers}
    results = {name: steps[timed] for name, steps in firsts.items()}
    best = max(results, key=lambda name: _rate(results[name]))
    whole = firsts[best]  # Its steps have all of each batch's tokens.
    if job.family == "bert":
        whole = turn_of(best, equal_lengths=False)
        results[f"{best}, padded"] = whole[timed]
    settings = (f"device={job.device}", f"precision={options.precision}")
    precision = json.loads(options.starmoe("check", "bench_small", *settings, "--json"))[
        "compute_type"
    ]
    ours, tokens = replace(job, precision=precision), [step.tokens for step in whole]
    timings = results[f"starmoe, {precision}"] = []
    for round_number in range(options.rounds):
        if round_number > 0:
            results[best] += turn_of(best)[timed]
        timings += time_starmoe(options.starmoe, ours, tokens, folder)[timed]
    return results


def _options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("family", choices=_DEFAULT_MODELS)
    parser.add_argument(
        "--data", type=Path, required=True, help="MRPC's train.tsv, or class folders of photos"
    )
    parser.add_argument("--model", help="a folder or hub name; BERT-base or ViT-B/16 by default")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=5, help="steps that are timed")
    parser.add_argument("--warmup", type=int, default=2, help="steps before the timed ones")
    parser.add_argument("--rounds", type=int, default=3, help="turns of starmoe and the best peer")
    parser.add_argument("--precision", default="auto", help="starmoe's precision")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=["fp32", "bf16"],
        default=["fp32"],
        help="the peers' precisions; add bf16 where the hardware has it",
    )
    parser.add_argument("--compiled", action="store_true", help="also try each peer compiled")
    options = parser.parse_args()
    if min(options.batch_size, options.steps, options.rounds) < 1 or options.warmup < 0:
        parser.error("--batch-size, --steps and --rounds must be positive, and --warmup at least 0")
    return options


def main() -> None:
    options = _options()
    model = options.model or _DEFAULT_MODELS[options.family]
    steps = options.warmup + options.steps
    job = FineTuning(options.family, model, options.data, options.batch_size, steps, options.device)
    with tempfile.TemporaryDirectory() as name:
        results = contest(options, job, Path(name))
    print(
        f"{model}: {options.steps} steps of {job.batch_size} examples after {options.warmup} of "
        f"warm-up, on {job.device} with {len(os.sched_getaffinity(0))} cores; "
        f"torch {version('torch')}, transformers {version('transformers')}.\n"
    )
    report(results)


if __name__ == "__main__":
    main()
