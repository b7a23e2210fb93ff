"""A study: variants of a recipe, compared over seeds."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from starmoe import _commands
from starmoe._commands import Keys, StrPath, as_flags, as_overrides
from starmoe._display import report
from starmoe._guards import check_working_folder
from starmoe._records import NewMetrics, as_file
from starmoe._run import Callback


class Study:
    """`study` is a file, a bundled name or a dict. Each callback gets each cell's lines of metrics,
    with the cell's folder added as "cell".
    """

    def __init__(
        self,
        study: StrPath | Keys,
        overrides: Keys | None = None,
        *,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._arguments = [as_file(self, study, "study"), *as_overrides(overrides)]
        self._callbacks, self._next_cell = list(callbacks), 0
        self._started_in = Path.cwd()
        listed = _commands.command("study", *self._arguments, list=True)
        self.folder = Path(listed["out"]).absolute()
        self.cells = [Path(cell).absolute() for cell in listed["cells"]]

    def __repr__(self) -> str:
        return f"<starmoe.Study of {len(self.cells)} cells in {self.folder}>"

    def _repr_html_(self) -> str | None:
        is_compared = (self.folder / "study.json").exists()
        return report(self.folder)._repr_html_() if is_compared else None

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def results(self) -> dict[str, Any]:
        """study.json, once the study is finished. pandas takes its "arms" and "summary"."""
        return dict(json.loads((self.folder / "study.json").read_bytes()))

    def step(self) -> Path | None:
        """Trains the next cell if need be, and returns its folder; None after the last."""
        if self._next_cell == len(self.cells):
            return None
        cell = self.cells[self._next_cell]
        self._train([cell], cell=self._next_cell)
        self._next_cell += 1
        return cell

    def finish(self, jobs: int | None = None) -> Self:
        """Trains what is left, side by side, and compares the arms. On Ctrl-C it saves first."""
        self._train(self.cells, jobs=jobs, json=True)
        return self

    def _train(self, cells: Sequence[Path], **options: object) -> None:
        check_working_folder(self._started_in, "study")
        logs = {cell: NewMetrics(cell) for cell in cells if self._callbacks}

        def deliver() -> None:
            for cell, log in logs.items():
                for line in log.take():
                    for callback in self._callbacks:
                        callback({"cell": str(cell.relative_to(self.folder))} | line)

        _commands.run(["study", *self._arguments, *as_flags(options)], deliver)


def study(
    study: StrPath | Keys,
    overrides: Keys | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    jobs: int | None = None,
) -> Study:
    """Runs a study to its end, as `starmoe study` does. See Study for the arguments."""
    return Study(study, overrides, callbacks=callbacks).finish(jobs)
