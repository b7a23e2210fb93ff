"""A training run, which can be stepped."""

import atexit
import contextlib
import json
import operator
import signal
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from starmoe import _commands, _core
from starmoe._commands import Keys, StrPath, as_overrides
from starmoe._display import report
from starmoe._guards import Turn, check_working_folder
from starmoe._model import Model, load
from starmoe._records import Line, NewMetrics, as_file, read_metrics

Callback = Callable[[Line], object]

_TRAINING = Turn()  # A process has one set of signal handlers.
_open_runs: "weakref.WeakValueDictionary[Path, Run]" = weakref.WeakValueDictionary()


def _save_and_close(native: _core.OpenRun) -> None:
    """Also runs when a run is dropped."""
    with _TRAINING.lock:
        try:
            native.save()
        finally:
            native.close()


@atexit.register
def _save_at_exit() -> None:
    _TRAINING.lock.acquire()  # For good, so that no other thread trains on.
    for run in list(_open_runs.values()):
        if run._native is not None and run._finalizer.detach():
            _save_and_close(run._native)


def notify(callbacks: Sequence[Callback], event: str, *arguments: object) -> None:
    for callback in callbacks:
        if hasattr(callback, event):
            getattr(callback, event)(*arguments)


class Run:
    """Starts a recipe's run in this process, or continues it from its newest checkpoint.

    `recipe` is a file, a bundled name or a dict. Each callback gets each line of metrics as it is
    logged. One that has start(run) or close(run) gets those calls too.
    """

    folder: Path
    recipe: dict[str, Any]  # Every key, with its value.
    failure: BaseException | None  # What closed it, if that was an exception.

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
        self._started_in, self.failure = Path.cwd(), None

    def _take_folder(self, recipe: dict[str, Any]) -> None:
        """Closes any other Run of the folder, such as a notebook's cell left when it last ran."""
        self.recipe, self.folder = recipe, Path(recipe["out"]).absolute()
        if earlier := _open_runs.pop(self.folder.resolve(), None):
            earlier.close()

    def _open(self) -> _core.OpenRun:
        check_working_folder(self._started_in, "run")
        native = _core.OpenRun(self._arguments[0], self._arguments[1:])
        self._take_folder(json.loads(native.keys()))
        with _TRAINING:
            native.start()
        self._native, self.failure, _open_runs[self.folder.resolve()] = native, None, self
        self._finalizer = weakref.finalize(self, _save_and_close, native)
        self._finalizer.atexit = False
        self._new_metrics = NewMetrics(self.folder)
        with self._closing_on_failure(tell=False):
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

    def model(self, overrides: Keys | None = None, **options: Any) -> Model:
        """Saves if the run is under way, and loads its model as it now is."""
        with _TRAINING:
            if self._native is None:
                return load(self.folder, overrides, **options)
            self._native.save()
            return load(self._native.checkpoint(), overrides, **options)

    def step(self, steps: int = 1) -> int:
        """Takes that many steps, or those that are left. Returns the run's step after them.

        Closing the run, from a callback or another thread, ends it early.
        """
        native = self._native or self._open()
        with _TRAINING:
            self._step, end = native.step(), native.steps()
        last = min(self._step + operator.index(steps), end)
        with self._closing_on_failure():
            while self._step < last and self._advance(native, last):
                pass
        if self._step == end or self._step < last:
            self.close()
        return self._step

    def finish(self) -> Self:
        """Trains to the last step. On Ctrl-C it saves first, and a further call goes on."""
        self.step(sys.maxsize // 2)
        return self

    def close(self) -> None:
        """Saves, writes the report, and frees the device and the folder."""
        self._close(tell=True)

    def _close(self, tell: bool) -> None:
        with _TRAINING:
            if self._native is None:
                return
            native, self._native = self._native, None
            self._finalizer()
            native.close()
        if self.metrics:
            _core.write_report(self.folder)
        notify(self._callbacks if tell else [], "close", self)

    @contextlib.contextmanager
    def _closing_on_failure(self, tell: bool = True) -> Iterator[None]:
        try:
            yield
        except BaseException as failure:
            self.failure = failure
            self._close(tell)
            raise

    def _advance(self, native: _core.OpenRun, last: int) -> bool:
        """Returns False if the run has saved and stopped."""
        with _TRAINING:
            if not self._finalizer.alive:
                return False
            try:
                stop = native.advance(last)
            except BaseException:
                self._finalizer.detach()  # The trainer has saved whatever was sound.
                raise
            self._step = native.step()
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
    run._take_folder(_commands.command("check", *arguments)["recipe"])
    run._new_metrics = NewMetrics(run.folder)
    notify(callbacks, "start", run)
    try:
        print(_commands.run(["train", *arguments], run._deliver), end="")
    except BaseException as failure:
        run.failure = failure
        raise
    finally:
        notify(callbacks, "close", run)
    return run
