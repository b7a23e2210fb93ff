"""Runs, studies and their callbacks."""

import os
import signal
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

import starmoe


def _timeless(lines):
    return [{k: v for k, v in line.items() if k != "tokens_per_second"} for line in lines]


def test_a_run_is_that_of_the_command_line(tiny, trained):
    Path("tiny.yaml").write_text(starmoe._commands.as_json(tiny))
    starmoe._commands.run(["train", "tiny.yaml", "out=plain"])
    assert _timeless(trained.metrics) == _timeless(starmoe._records.read_metrics(Path("plain")))
    assert pd.DataFrame(trained.metrics)["step"].tolist() == [*range(1, 9)]
    assert "srcdoc" in trained._repr_html_()
    assert starmoe.Run({"extends": "tiny.yaml", "seed": 4}).recipe["model"]["width"] == 32


def test_steps_pauses_and_resumes_change_nothing(tiny, trained):
    seen = []
    with starmoe.Run(tiny, callbacks=[seen.append]) as run:
        assert run.step(3) == 3
        early = run.model().weights["norm"]
        assert run.step() == 4
    resumed = starmoe.Run(tiny, callbacks=[seen.append])
    assert resumed.step(2) == 6
    del resumed  # That saves it.
    run = starmoe.train(tiny, callbacks=[seen.append])
    assert _timeless(seen) == _timeless(run.metrics) == _timeless(trained.metrics)
    assert (run.model().weights["norm"] != early).any()
    assert run.step() == 8


def test_a_failing_callback_loses_no_step(tiny, trained):
    def fail(line):
        assert line["step"] != 3

    with pytest.raises(AssertionError):
        starmoe.train(tiny, callbacks=[fail])
    seen = []
    starmoe.train(tiny, callbacks=[seen.append])
    assert _timeless(seen) == _timeless(trained.metrics[3:])


def _interrupt_once_it_trains(log):
    def wait():  # This runs only if training has released the GIL.
        while not log.exists():
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=wait, daemon=True).start()


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_and_raises(tiny, ranks, capsys):
    keys = {"out": "run", "train": {"steps": 10**6, "log_every": 10**6, "eval_every": 0}}
    _interrupt_once_it_trains(Path("run/metrics.jsonl"))
    with pytest.raises(KeyboardInterrupt):
        starmoe.train(tiny, keys | {"checkpoint.every": 0}, ranks=ranks)
    assert "stopped and saved" in capsys.readouterr().err
    with starmoe.Run(tiny, keys) as run:
        assert run.step() > 1


def test_callbacks_follow_several_ranks(tiny):
    seen = []
    starmoe.train(tiny, {"train.steps": 3, "optimizer.schedule": "constant"})
    run = starmoe.train(tiny, callbacks=[seen.append], ranks=2)
    assert seen == run.metrics[3:]
    assert len(seen) == 5


def test_errors_are_those_of_the_command_line(tiny):
    for ranks in (1, 2):
        with pytest.raises(starmoe.InputError, match="^command line: unknown key 'train.step'"):
            starmoe.train(tiny, {"train.step": 3}, ranks=ranks)
        with pytest.raises(starmoe.Error, match="diverged|finite") as raised:
            starmoe.train(tiny, {"optimizer.lr": 1e30, "out": f"{ranks}"}, ranks=ranks)
        assert not isinstance(raised.value, starmoe.InputError)


def test_a_study_is_stepped_and_finished(tiny):
    seen = []
    keys = {"base": tiny, "seeds": [0, 1], "grid": {"model.moe.top_k": [1, 2]}}
    study = starmoe.Study(keys, {"train.steps": 4}, callbacks=[seen.append])
    assert study.step() == study.cells[0]
    assert len(seen) == 4
    arms = pd.DataFrame(study.finish().results["arms"])
    last = pd.DataFrame(seen).query("step == 4")
    assert len(seen) == 16
    assert sorted(last["valid_loss"]) == pytest.approx(sorted(arms["valid_loss"].sum()))
    assert "srcdoc" in study._repr_html_()


def test_mlflow_gets_the_metrics(tiny, tmp_path):
    import mlflow

    store = (tmp_path / "mlruns").as_uri()
    callback = starmoe.callbacks.MLflow(tracking_uri=store)
    run = starmoe.train(tiny, callbacks=[callback])
    client = mlflow.MlflowClient(store)
    history = client.get_metric_history(callback.run_id, "loss")
    assert [(m.step, m.value) for m in history] == [(x["step"], x["loss"]) for x in run.metrics]
    tracked = client.get_run(callback.run_id)
    assert tracked.data.metrics["router/1/load/3"] == run.metrics[-1]["router/1/load"][3]
    assert (tracked.data.params["model.width"], tracked.info.status) == ("32", "FINISHED")


def test_wandb_gets_the_metrics(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    callback = starmoe.callbacks.WandB(mode="offline", settings={"x_disable_stats": True})
    with starmoe.Run(tiny, callbacks=[callback]) as run:
        run.step(3)
        summary, config = dict(callback.tracked.summary), dict(callback.tracked.config)
    assert (summary["_step"], summary["loss"]) == (3, run.metrics[-1]["loss"])
    assert config["model"]["width"] == 32
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"router/1/load/3" in log.read_bytes()
