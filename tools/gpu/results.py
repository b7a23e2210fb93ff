"""The four files of the results folder. Each grows as the steps end, so a lost run leaves them."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Outcome:
    part: str
    step: str
    status: str  # passed, FAILED, TIMED OUT or NOT RUN
    seconds: float
    detail: str

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __str__(self) -> str:
        line = f"{self.status}: {self.part}: {self.step} ({self.seconds:.0f} s)"
        return f"{line}: {self.detail}" if self.detail else line


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.outcomes: list[Outcome] = []
        self.findings: dict[str, str] = {}  # The verdict has a line for each.
        self._lock = threading.Lock()

    def append(self, name: str, text: str) -> None:
        with self._lock, (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(f"{text}\n")

    def log(self, text: str) -> None:
        self.append("log.txt", text)

    def say(self, text: str) -> None:
        self.append("summary.txt", text)
        self.log(text)
        print(f"{text}\n", end="", flush=True)

    def conclude(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self.say(str(outcome))

    def keep_figures(self, part: str, step: str, figures: dict[str, Any]) -> None:
        self.append("figures.jsonl", json.dumps({"part": part, "step": step} | figures))

    def keep_profile(self, title: str, report: dict[str, Any]) -> None:
        """Lists the ops of `starmoe bench --json` by shape, the costliest first."""
        rows = [(op["name"], shape) for op in report["ops"] for shape in op["shapes"]]
        total = sum(shape["seconds"] for _, shape in rows)
        lines = [
            f"== {title}: {1e3 * total:.1f} ms of ops in a step",
            f"{'ms':>9}{'share':>7}{'calls':>7}{'TFLOP/s':>9}{'GB/s':>7}  op, shape, type",
        ]
        for name, shape in sorted(rows, key=lambda row: -row[1]["seconds"]):
            seconds = max(shape["seconds"], 1e-12)
            words = [name, shape["shape"], shape["dtype"], shape["implementation"]]
            lines.append(
                f"{1e3 * seconds:9.3f}{seconds / max(total, 1e-12):7.1%}{shape['calls']:7.0f}"
                f"{shape['flops'] / seconds / 1e12:9.1f}{shape['bytes'] / seconds / 1e9:7.0f}"
                f"  {'  '.join(filter(None, words))}"
            )
        self.append("profile.txt", "\n".join([*lines, ""]))
