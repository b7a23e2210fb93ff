"""Compares the pruning scores, and merging, on small models that it trains.

Each score is measured on the training text, and judged by the rise in the held-out loss.
"""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from program import Program, make_parser

_EXPERTS, _KEPT = 16, (12, 8)
_RECIPE = (
    "quickstart", "model.moe.router.type=linear", f"model.moe.experts={_EXPERTS}",
    "train.steps=400", "train.eval_every=0", "callbacks=[]",
)  # fmt: skip
_CALIBRATION = ("--data", "bundled:fortunes-train.jsonl", "--limit", "128")
_HELD_OUT = ("--data", "bundled:fortunes-valid.jsonl")
_SCORES = ("random", "frequency", "gate_mass", "activation_norm", "reap", "overlap", "damage")
_RANDOM_DRAWS = 5
_SEEDS, _STUDENTS_T = 8, 2.365  # For a 95% interval.

# By method, and then by the experts kept; 0 stands for the rank correlation with damage.
Findings = dict[str, dict[int, float]]


def study_one_model(program: Program, folder: Path, seed: int) -> Findings:
    run, starmoe = folder / str(seed), partial(program.report, OMP_NUM_THREADS="1")
    program("train", *_RECIPE, f"seed={seed}", f"out={run}", OMP_NUM_THREADS="1")

    def loss(model: Path) -> float:
        return float(starmoe("eval", model, "--task", "perplexity", *_HELD_OUT)["loss"])

    def rise(command: str, keep: int, *options: str) -> float:
        out = Path(tempfile.mkdtemp(dir=folder))
        starmoe(command, run, "--keep", str(keep), "--out", out, *options)
        return loss(out) - whole

    whole = loss(run)
    findings: Findings = {name: {} for name in (*_SCORES, "merge")}
    for score in _SCORES[1:]:
        saved = folder / f"{seed}-{score}"
        starmoe("prune", run, *_CALIBRATION, "--keep", "8", "--score", score, "--out", saved)
        for keep in _KEPT:
            findings[score][keep] = rise("prune", keep, "--score", score, "--scores", str(saved))
    for keep in _KEPT:
        draws = (("--score", "random", "--seed", f"{seed}{n}") for n in range(_RANDOM_DRAWS))
        findings["random"][keep] = float(np.mean([rise("prune", keep, *draw) for draw in draws]))
        findings["merge"][keep] = rise("merge", keep, *_CALIBRATION)

    probes = folder / f"{seed}-probes"
    starmoe("probe", run, *_HELD_OUT, "--measures", "redundancy", "--out", probes)
    layers = json.loads((probes / "probes.json").read_text())["layers"]
    for score in _SCORES[:-1]:
        correlations = [layer["redundancy"]["rank_correlation"][score] for layer in layers]
        findings[score][0] = float(np.mean(correlations))
    return findings


def with_interval(values: list[float], digits: int) -> str:
    mean, half = np.mean(values), _STUDENTS_T * np.std(values, ddof=1) / np.sqrt(_SEEDS)
    return f"{mean:+.{digits}f} [{mean - half:+.{digits}f}, {mean + half:+.{digits}f}]"


def main() -> None:
    program = make_parser(__doc__).parse_args().starmoe
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cores) as pool:
        seeds = list(pool.map(partial(study_one_model, program, Path(folder)), range(_SEEDS)))
    shares = (f"Without {1 - keep / _EXPERTS:.0%} | Against random" for keep in _KEPT)
    print(f"| Method | {' | '.join(shares)} | Rank correlation with damage |")
    print("|---|--:|--:|--:|--:|--:|")
    for method, first in seeds[0].items():
        cells = []
        for keep in _KEPT:
            rises = np.array([seed[method][keep] for seed in seeds])
            gaps = rises - [seed["random"][keep] for seed in seeds]
            cells.append(f"{rises.mean():.4f} ± {rises.std(ddof=1):.4f}")
            cells.append("" if method == "random" else with_interval(gaps.tolist(), 4))
        cells.append(with_interval([seed[method][0] for seed in seeds], 2) if 0 in first else "")
        print(f"| `{method}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
