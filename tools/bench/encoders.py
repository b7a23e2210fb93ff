"""Times whole steps of fine-tuning in fp32, of BERT on MRPC or of a ViT on photos: starmoe and
transformers, each in its own process, on the same batches. Prints a Markdown table.

starmoe decodes photos while it is timed, whereas transformers gets its batches ready-made.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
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
        "precision": "fp32",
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
    starmoe("train", folder / "recipe.json")
    rates = Run(folder / "run").curves()["tokens_per_second"].values()
    return [Step(count, count / rate) for count, rate in zip(tokens, rates, strict=True)]


def time_transformers(job: FineTuning, folder: Path, equal_lengths: bool = False) -> list[Step]:
    request, result = folder / "job", folder / "result"
    request.write_bytes(pickle.dumps((job, equal_lengths)))
    peer = Path(__file__).with_name("encoder_peer.py")
    environment = os.environ | PEER_ENVIRONMENT
    subprocess.run([sys.executable, peer, request, result], env=environment, check=True)
    steps: list[Step] = pickle.loads(result.read_bytes())
    return steps


def report(results: dict[str, list[Step]]) -> None:
    print("| Contender | Seconds a step, median | Range | Tokens/s, median |")
    print("|---|--:|--:|--:|")
    rates = {}
    for name, steps in results.items():
        seconds = [step.seconds for step in steps]
        rates[name] = statistics.median(step.tokens / step.seconds for step in steps)
        print(
            f"| {name} | {statistics.median(seconds):.3f} "
            f"| {min(seconds):.3f} to {max(seconds):.3f} | {rates[name]:,.0f} |"
        )
    print("\nPadding does not count as tokens.\n")
    ours = rates.pop("starmoe")
    for name, rate in rates.items():
        print(f"- starmoe: {ours / rate:.2f} times the tokens/s of {name}")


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
    options = parser.parse_args()
    if min(options.batch_size, options.steps) < 1 or options.warmup < 0:
        parser.error("--batch-size and --steps must be at least 1, and --warmup at least 0")
    return options


def main() -> None:
    options = _options()
    model = options.model or _DEFAULT_MODELS[options.family]
    steps = options.warmup + options.steps
    job = FineTuning(options.family, model, options.data, options.batch_size, steps, options.device)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs = time_transformers(job, folder)
        ours = time_starmoe(options.starmoe, job, [s.tokens for s in theirs], folder)
        results = {"starmoe": ours, "transformers": theirs}
        if job.family == "bert":
            evened = time_transformers(job, folder, equal_lengths=True)
            results["transformers, equal lengths"] = evened
    print(
        f"{model}: {options.steps} steps of {job.batch_size} examples after {options.warmup} of "
        f"warm-up, on {job.device} with {len(os.sched_getaffinity(0))} cores; "
        f"torch {version('torch')}, transformers {version('transformers')}.\n"
    )
    report({name: timed[options.warmup :] for name, timed in results.items()})


if __name__ == "__main__":
    main()
