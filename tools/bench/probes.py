"""Times the default probes beside the quick start, and one layer at the paper's size."""

import itertools
import json
import resource
import statistics
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

from program import Program, make_parser

_WIDTH, _EXPERTS, _TOP_K, _SEQ_LEN = 2048, 64, 8, 1024


def seconds(starmoe: Program, *arguments: str | Path) -> float:
    start = time.perf_counter()
    starmoe(*arguments)
    return time.perf_counter() - start


def beside_training(starmoe: Program, folder: Path, rounds: int) -> None:
    """Two whole runs would differ by more than the probes cost. So the finished run goes on a step
    at a time, with them and without."""
    train = ("train", "quickstart", f"out={folder}/run")
    whole = seconds(starmoe, *train)
    steps = itertools.count(starmoe.report("check", "quickstart")["recipe"]["train"]["steps"] + 1)

    def one_more_step(callbacks: str) -> float:
        return seconds(starmoe, *train, f"train.steps={next(steps)}", f"callbacks={callbacks}")

    costs = [one_more_step("[{type: probes}]") - one_more_step("[]") for _ in range(rounds)]
    cost = statistics.median(costs)
    print(f"The quick start takes {whole:.1f} s.")
    spread = f"{min(costs):.2f} to {max(costs):.2f}"
    print(f"Probing it takes {cost:.2f} s ({spread}): {cost / whole:.1%}.")


def write_capture(path: Path, tokens: int) -> None:
    """Writes normal inputs with a falling spectrum, and a random gate."""
    torch.manual_seed(0)
    spread, gate = torch.arange(1, _WIDTH + 1) ** -0.25, torch.randn(_WIDTH, _EXPERTS)
    inputs = torch.cat(
        [(torch.randn(_SEQ_LEN, _WIDTH) * spread).bfloat16() for _ in range(tokens // _SEQ_LEN)]
    )
    scores = torch.cat([part.float() @ gate for part in torch.split(inputs, _SEQ_LEN)])
    sources = torch.arange(len(inputs)) // _SEQ_LEN
    layer = {"layers.0.inputs": inputs, "layers.0.scores": scores / scores.std()}
    save_file({"sources": sources} | layer, path)


def at_the_papers_size(starmoe: Program, folder: Path, tokens: int) -> None:
    capture = folder / "capture.safetensors"
    write_capture(capture, tokens)
    took = seconds(starmoe, "probe", capture, "--top-k", str(_TOP_K), "--out", folder)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    result = json.loads((folder / "probes.json").read_text())
    layer = result["layers"][0]
    print(
        f"A layer of width {_WIDTH} with top {_TOP_K} of {_EXPERTS} experts takes {took:.0f} s and "
        f"{peak:.2f} GiB at rank {result['basis_rank']}. Of {tokens} tokens it keeps "
        f"{result['tokens']}, fits {layer['eligible_experts']} experts on {layer['fitted_tokens']} "
        f"and measures {layer['coherence_tokens']}. The audit's error is "
        f"{layer['audit_error']:.0e}."
    )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=131072, help="the tokens in the capture")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        beside_training(options.starmoe, Path(name), options.rounds)
        at_the_papers_size(options.starmoe, Path(name), options.tokens)


if __name__ == "__main__":
    main()
