"""Shares one deadline among stages. The steps of a stage run side by side."""

import os
import shlex
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from processes import Command, Ended, run_together
from results import Outcome, Results

CORES = min(len(os.sched_getaffinity(0)), 16)  # A container may show far more than it may use.
_MOST_OVERRUN = 2  # A stage may take this many times its budget, if the later ones can spare it.
_LEAST_SIDE_BY_SIDE = 4  # With fewer, one step that hangs would hold up its whole stage.
_LOGGED_CHARACTERS = 40_000  # The log keeps this much from the end of each output.


class Failure(Exception):
    status = "FAILED"


class TimedOut(Failure):
    status = "TIMED OUT"


class NotRun(Failure):
    status = "NOT RUN"


@dataclass(frozen=True)
class Work:
    """What a step has while it runs."""

    part: str
    step: str
    folder: Path  # Its commands run here. It is removed when the step ends.
    results: Results
    is_late: Callable[[], bool]

    def run(self, *commands: Command, enough: Callable[[], bool] = lambda: False) -> list[Ended]:
        """Runs and logs the commands, until they end or `enough` is true. Raises if it is late."""
        endings = run_together(commands, self.folder, lambda: self.is_late() or enough())
        for command, ended in zip(commands, endings, strict=True):
            settings = [f"{name}={value}" for name, value in command.environment.items()]
            line = shlex.join([*settings, *map(str, command.arguments)])
            texts = [text.strip()[-_LOGGED_CHARACTERS:] for text in (ended.errors, ended.output)]
            self.results.log("\n".join([f"== {self.part}: {self.step}: {line}", *texts]))
        if any(ended.status is None for ended in endings) and self.is_late() and not enough():
            raise TimedOut(next(e for e in endings if e.status is None).complaint())
        return endings

    def succeed(self, command: Command) -> Ended:
        (ended,) = self.run(command)
        if ended.status != 0:
            raise Failure(ended.complaint())
        return ended

    def launcher(self, program: str | Path) -> Callable[..., str]:
        """Returns a function that runs the program, in the form that tools/bench expects."""

        def launch(*arguments: str | Path, **environment: str) -> str:
            return self.succeed(Command([program, *arguments], environment)).output

        return launch


# A step returns a remark for the summary, or raises.
Step = Callable[[Work], str]


@dataclass(frozen=True)
class Stage:
    part: str
    budget: float  # The earlier stages must leave it this many seconds.
    steps: dict[str, Step]


def time_limit(budget: float, later_budgets: float, left: float, stretch: bool) -> float:
    """The budgets all shrink alike to fit the time that is left, and with `stretch` also grow."""
    share = left * budget / (budget + later_budgets)
    if share < budget:
        return share
    overrun = min(_MOST_OVERRUN * budget, left - later_budgets)
    return max(overrun, share) if stretch else overrun


class Schedule:
    def __init__(self, results: Results, seconds: float, stretch: bool) -> None:
        self.results = results
        self.stretch = stretch
        self.deadline = time.monotonic() + seconds
        self.interrupted = threading.Event()

    def run(self, stages: Sequence[Stage]) -> None:
        for index, stage in enumerate(stages):
            later = sum(other.budget for other in stages[index + 1 :])
            now = time.monotonic()
            end = now + time_limit(stage.budget, later, self.deadline - now, self.stretch)
            with ThreadPoolExecutor(max(CORES, _LEAST_SIDE_BY_SIDE)) as pool:
                futures = [pool.submit(self._take, stage, name, end) for name in stage.steps]
            for future in futures:
                future.result()

    def _take(self, stage: Stage, name: str, end: float) -> None:
        def is_late() -> bool:
            return time.monotonic() >= end or self.interrupted.is_set()

        began, status = time.monotonic(), "passed"
        try:
            if is_late():
                raise NotRun("interrupted" if self.interrupted.is_set() else "no time was left")
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                work = Work(stage.part, name, Path(folder), self.results, is_late)
                detail = stage.steps[name](work)
        except Failure as failure:
            status, detail = failure.status, str(failure)
        except Exception as error:  # A fault in one step must not cost the rest of the visit.
            self.results.log(traceback.format_exc())
            status, detail = Failure.status, repr(error)
        self.results.conclude(Outcome(stage.part, name, status, time.monotonic() - began, detail))
