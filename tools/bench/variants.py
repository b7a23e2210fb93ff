"""Times changes to a benchmark's recipe against the recipe itself, with `starmoe bench`. A round
times the recipe once and then each change. A step should grow as its arithmetic does, and no more.
"""

import statistics
from functools import partial
from typing import Any

from program import make_parser


def variants_of(recipe: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the overrides of each change to the recipe that `starmoe check --json` prints."""
    train, length = recipe["train"], recipe["data"]["seq_len"]

    def batch(size: int) -> str:
        return f"train={{batch_size: {size}, micro_batch_size: {size}}}"

    return {
        "sequences": [batch(10 * train["batch_size"])],
        "length": [f"data.seq_len={10 * length}"],
        "short": [batch(10 * train["batch_size"]), f"data.seq_len={max(1, length // 10)}"],
        "experts": [f"model.moe.experts={10 * recipe['model']['moe']['experts']}"],
        # With no weights every score ties, and all tokens go to the first k experts. A GPU
        # multiplies zeros at a higher clock, so there this understates the cost.
        "skewed": ["model.init_std=0", "optimizer.lr=0"],
        "star": ["model.moe.router.type=star"],
        "bf16": ["precision=bf16"],
        "int16": ["precision=int16"],
        "composed": ["fuse={router: false, hebbian: false, epilogues: false, aligned_head: false}"],
        "thread": [],
        "cublas": ["cuda.cutlass=false"],
        "graphs": ["cuda.graphs=true"],
    }


def _step(result: dict[str, Any]) -> tuple[float, float]:
    """Returns the seconds and the FLOPs of one step."""
    tokens = result["tokens_per_step"]
    return tokens / result["tokens_per_second"], tokens * result["flops_per_token"]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("recipe", nargs="+", help="a recipe and its overrides")
    parser.add_argument(
        "--only",
        default="sequences,length,short,experts,skewed,star,bf16,thread",
        help="ten times the `sequences`, their `length` or the `experts`; ten times as many "
        "`short` sequences; `skewed` routing; `star`; `bf16`; `int16`; `composed` ops; one "
        "`thread`; and on a GPU, `cublas` or `graphs`",
    )
    parser.add_argument("--steps", type=int, default=5, help="the steps to time in each turn")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checked = options.starmoe.report("check", *options.recipe)
    variants, names = variants_of(checked["recipe"]), options.only.split(",")
    if unknown := set(names) - variants.keys():
        parser.error(f"--only has {', '.join(sorted(unknown))}")

    bench = partial(options.starmoe.report, "bench", *options.recipe)
    counts = ("--steps", str(options.steps), "--warmup", "2")
    rounds = []
    for _ in range(options.rounds):
        results = {"plain": bench(*counts)}
        for name in names:
            environment = {"OMP_NUM_THREADS": "1"} if name == "thread" else {}
            results[name] = bench(*variants[name], *counts, **environment)
        rounds.append(results)

    print("| Variant | Tokens/s | Step over the recipe's | Range | Arithmetic | Load entropy |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names:
        pairs = [(results["plain"], results[name]) for results in rounds]
        ratios = [_step(changed)[0] / _step(plain)[0] for plain, changed in pairs]
        rate = statistics.median(changed["tokens_per_second"] for _, changed in pairs)
        plain, changed = pairs[0]
        print(
            f"| {name} | {rate:,.0f} | {statistics.median(ratios):.3f} "
            f"| {min(ratios):.3f} to {max(ratios):.3f} | {_step(changed)[1] / _step(plain)[1]:.2f} "
            f"| {changed['load_entropy']:.2f} |"
        )


if __name__ == "__main__":
    main()
