"""Times `starmoe routes`, with and without a capture, beside an evaluation of the same samples.
Ten times the samples show whether its memory is bounded.
"""

import statistics
import tempfile
from pathlib import Path

from program import make_parser

_DATA = ("--data", "bundled:fortunes-train.jsonl")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("model", help="a language model with experts")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        capture = Path(folder) / "capture.safetensors"
        routes = ["routes", options.model, "--packed", *_DATA]
        commands = {
            "`eval`": ["eval", options.model, "--task", "perplexity", *_DATA],
            "`routes`": routes,
            "`routes` with a capture": [*routes, "--out", capture],
        }

        def run(name: str, samples: int) -> tuple[float, float]:
            capture.unlink(missing_ok=True)
            _, seconds, peak = options.starmoe.measure(*commands[name], "--limit", str(samples))
            return seconds, peak / 2**20

        tenth = {name: run(name, options.samples // 10)[1] for name in commands}
        rounds = [{n: run(n, options.samples) for n in commands} for _ in range(options.rounds)]
        print(f"The capture has {capture.stat().st_size / 2**20:.0f} MiB.\n")
    print("| Command | Seconds | Over `eval` | Peak MiB | With a tenth of the samples |")
    print("|---|--:|--:|--:|--:|")
    for name in commands:
        seconds = statistics.median(turn[name][0] for turn in rounds)
        ratio = statistics.median(turn[name][0] / turn["`eval`"][0] for turn in rounds)
        peak = max(turn[name][1] for turn in rounds)
        print(f"| {name} | {seconds:.2f} | {ratio:.2f} | {peak:.0f} | {tenth[name]:.0f} |")


if __name__ == "__main__":
    main()
