"""A training run, which can be stepped."""

import contextlib
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from starmoe import _commands, _core
from starmoe._commands import Keys, StrPath, as_overrides
from starmoe._display import report
from starmoe._model import Model, load
from starmoe._records import Line, NewMetrics, as_file, read_metrics

Callback = Callable[[Line], object]

_TRAINING = threading.RLock()  # A process has one set of signal handlers.


def notify(callbacks: Sequence[Callback], event: str, *arguments: object) -> None:
    for callback in callbacks:
        if hasattr(callback, event):
            getattr(callback, event)(*arguments)


class Run:
    """Starts a recipe's run in this process, or continues it from its newest checkpoint.

    `recipe` is a file, a bundled name or a dict. Each callback gets each line of metrics as it is
    logged. One that has start(run) or close(run) gets those calls too.
    """

    def __init__(
        self,
        recipe: StrPath | Keys,
        overrides: Keys | None = None,
        *,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self._prepare(recipe, overrides, callbacks)
        self._open()

    def _prepare(
        self, recipe: StrPath | Keys, overrides: Keys | None, callbacks: Sequence[Callback]
    ) -> None:
        self._arguments = [as_file(self, recipe, "recipe"), *as_overrides(overrides)]
        self._callbacks = list(callbacks)
        self._native: _core.OpenRun | None = None

    def _open(self) -> _core.OpenRun:
        with _TRAINING:
            native = self._native = _core.OpenRun(self._arguments[0], self._arguments[1:])
        self._save_if_dropped = weakref.finalize(self, native.save)
        self.folder = native.folder().absolute()
        self._new_metrics = NewMetrics(self.folder)
        notify(self._callbacks, "start", self)
        return native

    def __repr__(self) -> str:
        return f"<starmoe.Run in {self.folder}>"

    def _repr_html_(self) -> str:
        return report(self.folder)._repr_html_()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def metrics(self) -> list[Line]:
        """The lines of metrics.jsonl."""
        return read_metrics(self.folder)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """Every key, with its value."""
        return dict(_commands.command("check", *self._arguments)["recipe"])

    def model(self, overrides: Keys | None = None, **options: Any) -> Model:
        """Saves if the run is under way, and loads its model as it now is."""
        if self._native is None:
            return load(self.folder, overrides, **options)
        with _TRAINING:
            self._native.save()
        return load(self._native.checkpoint(), overrides, **options)

    def step(self, steps: int = 1) -> int:
        """Takes that many steps, or those that are left. Returns the run's step after them."""
        native = self._native or self._open()
        last = min(native.step() + steps, native.steps())
        with self._closing_on_failure():
            while native.step() < last and self._advance(native, last):
                pass
        reached, is_over = native.step(), native.step() == native.steps() or native.step() < last
        if is_over:
            self.close()
        return reached

    def finish(self) -> Self:
        """Trains to the last step. On Ctrl-C it saves first, and a further call goes on."""
        self.step(sys.maxsize // 2)
        return self

    def close(self) -> None:
        """Saves, writes the report, and frees the device and the folder."""
        if self._native is None:
            return
        native, self._native = self._native, None
        try:
            with _TRAINING:
                self._save_if_dropped()
        finally:
            native.close()
        if self.metrics:
            _core.write_report(self.folder)
        notify(self._callbacks, "close", self)

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _advance(self, native: _core.OpenRun, last: int) -> bool:
        """Returns False if the run has saved and stopped."""
        try:
            with _TRAINING:
                stop = native.advance(last)
        except BaseException:
            self._save_if_dropped.detach()  # The trainer has saved whatever was sound.
            raise
        print(native.take_printout(), end="")
        self._deliver()
        if stop not in (0, signal.SIGALRM):  # That one stands for train.time_limit_minutes.
            signal.raise_signal(stop)
        return stop == 0

    def _deliver(self) -> None:
        for line in self._new_metrics.take():
            for callback in self._callbacks:
                callback(line)


def train(
    recipe: StrPath | Keys,
    overrides: Keys | None = None,
    *,
    callbacks: Sequence[Callback] = (),
    ranks: int = 1,
) -> Run:
    """Trains to the last step, as `starmoe train` does. See Run for the arguments.

    Several ranks are processes of their own, and the callbacks follow them from this one.
    """
    if ranks == 1:
        return Run(recipe, overrides, callbacks=callbacks).finish()
    run = Run.__new__(Run)
    run._prepare(recipe, overrides, callbacks)
    arguments = [*run._arguments, f"--ranks={ranks}"]
    run.recipe = _commands.command("check", *arguments)["recipe"]
    run.folder = Path(run.recipe["out"]).absolute()
    run._new_metrics = NewMetrics(run.folder)
    notify(callbacks, "start", run)
    try:
        print(_commands.run(["train", *arguments], run._deliver), end="")
    finally:
        notify(callbacks, "close", run)
    return run
