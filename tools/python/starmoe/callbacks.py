"""Callbacks that send a run's metrics to a tracker, through that tracker's own client."""

import time
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from starmoe._run import Run


def _flattened(tree: Mapping[Any, Any], separator: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}{separator}{k}", v) for k, v in _flattened(value, separator))
        else:
            yield str(key), value


def _scalars(line: Mapping[str, Any]) -> dict[str, float]:
    """A list, such as the experts' loads, becomes NAME/0, NAME/1 and so on."""
    if "cell" in line:
        raise TypeError("a tracker's callback follows one run, and cannot follow a study")
    tree = {k: dict(enumerate(v)) if isinstance(v, list) else v for k, v in line.items()}
    return {k: v for k, v in _flattened(tree, "/") if k != "step" and isinstance(v, int | float)}


class _Tracker:
    """Follows one run at a time. A folder's run that is opened again goes on under its id."""

    def __init__(self) -> None:
        self._ids: dict[Path, str] = {}
        self._following: weakref.ref[Run] | None = None

    def _follow(self, run: "Run") -> str:
        """Returns the id that the run had, or nothing."""
        if self._following and self._following() not in (None, run):
            raise TypeError("runs that are open at once each need a tracker's callback")
        self._following = weakref.ref(run)
        return self._ids.get(run.folder, "")


class WandB(_Tracker):
    """Logs to Weights & Biases. The options are those of wandb.init."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = options

    def start(self, run: "Run") -> None:
        import wandb

        usual: dict[str, Any] = {"name": run.folder.name, "config": run.recipe}
        usual["reinit"] = "create_new"  # Several runs may be open at once.
        going_on = {"id": known, "resume": "allow"} if (known := self._follow(run)) else {}
        self.tracked = wandb.init(**{**usual, **self._options, **going_on})
        self._ids[run.folder] = self.tracked.id

    def __call__(self, line: Mapping[str, Any]) -> None:
        scalars = _scalars(line)
        self.tracked.log(scalars, step=line["step"], commit=True)

    def close(self, run: "Run") -> None:
        self._following = None
        self.tracked.finish(exit_code=int(run.failure is not None))


class MLflow(_Tracker):
    """Logs to an MLflow experiment, which it creates if need be. `run_id` continues a run there."""

    def __init__(
        self, experiment: str = "starmoe", tracking_uri: str | None = None, run_id: str = ""
    ) -> None:
        from mlflow import MlflowClient

        super().__init__()
        self._client, self._experiment, self.run_id = MlflowClient(tracking_uri), experiment, run_id

    def start(self, run: "Run") -> None:
        from mlflow.entities import Param

        self.run_id = self._follow(run) or ("" if self._ids else self.run_id)
        if self.run_id:
            self._ids[run.folder] = self.run_id
            return
        known = self._client.get_experiment_by_name(self._experiment)
        place = known.experiment_id if known else self._client.create_experiment(self._experiment)
        self.run_id = self._client.create_run(place, run_name=run.folder.name).info.run_id
        self._ids[run.folder] = self.run_id
        keys = [Param(key, str(value)) for key, value in _flattened(run.recipe, ".")]
        self._client.log_batch(self.run_id, params=keys)

    def __call__(self, line: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        metrics = [Metric(key, value, now, line["step"]) for key, value in _scalars(line).items()]
        self._client.log_batch(self.run_id, metrics)

    def close(self, run: "Run") -> None:
        self._following = None
        failed = "KILLED" if isinstance(run.failure, KeyboardInterrupt) else "FAILED"
        self._client.set_terminated(self.run_id, failed if run.failure else "FINISHED")
