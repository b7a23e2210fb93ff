"""Callbacks that send a run's metrics to a tracker, through that tracker's own client."""

import time
from collections.abc import Iterator, Mapping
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


class WandB:
    """Logs to Weights & Biases. The options are those of wandb.init."""

    def __init__(self, **options: Any) -> None:
        self._options = options

    def start(self, run: "Run") -> None:
        import wandb

        usual: dict[str, Any] = {"name": run.folder.name, "config": run.recipe}
        self.tracked = wandb.init(**(usual | {"reinit": "create_new"} | self._options))
        self._options |= {"id": self.tracked.id, "resume": "allow"}  # For when the run goes on.

    def __call__(self, line: Mapping[str, Any]) -> None:
        scalars = _scalars(line)
        self.tracked.log(scalars, step=line["step"], commit=True)

    def close(self, run: "Run") -> None:
        self.tracked.finish()


class MLflow:
    """Logs to an MLflow experiment, which it creates if need be. `run_id` continues a run there."""

    def __init__(
        self, experiment: str = "starmoe", tracking_uri: str | None = None, run_id: str = ""
    ) -> None:
        from mlflow import MlflowClient

        self._client, self._experiment, self.run_id = MlflowClient(tracking_uri), experiment, run_id

    def start(self, run: "Run") -> None:
        from mlflow.entities import Param

        if self.run_id:
            return
        known = self._client.get_experiment_by_name(self._experiment)
        place = known.experiment_id if known else self._client.create_experiment(self._experiment)
        self.run_id = self._client.create_run(place, run_name=run.folder.name).info.run_id
        keys = [Param(key, str(value)) for key, value in _flattened(run.recipe, ".")]
        self._client.log_batch(self.run_id, params=keys)

    def __call__(self, line: Mapping[str, Any]) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        metrics = [Metric(key, value, now, line["step"]) for key, value in _scalars(line).items()]
        self._client.log_batch(self.run_id, metrics)

    def close(self, run: "Run") -> None:
        self._client.set_terminated(self.run_id)
