"""What happens over a long session: cells run again, folders change and threads are left."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

import python_routers
import starmoe

_TEXT = "bundled:fortunes-valid.jsonl"


def _steps(run):
    return [line["step"] for line in run.metrics]


def _register(name, **members):
    return starmoe.register_router(name)(type("Mine", (python_routers.Linear,), members))


def test_a_model_outlasts_its_checkpoint_and_the_working_folder(tiny, tmp_path):
    with starmoe.Run(tiny, {"out": "run", "checkpoint.keep": 1}) as run:
        run.step(2)
        early, twin = run.model(), run.model()
        expected = twin.run("hi").logits, twin.evaluate(_TEXT, limit=2)["loss"]
        run.finish()
    assert not (tmp_path / "run/checkpoints/step-00000002").exists()
    late = starmoe.load("run")
    os.chdir(tmp_path.parent)
    assert early.evaluate(_TEXT, limit=2)["loss"] == expected[1]
    np.testing.assert_array_equal(early.run("hi").logits, expected[0])
    norm = late.weights["norm"]
    with pytest.raises(starmoe.InputError, match="change to that folder"):
        run.step()

    shutil.rmtree(tmp_path / "run")
    starmoe.train(tiny, {"out": tmp_path / "run", "seed": 5})
    np.testing.assert_array_equal(late.weights["norm"], norm)


def test_a_model_keeps_the_class_that_it_was_loaded_with(tiny):
    _register("edited", build=lambda s, *a: print("built") or python_routers.Linear.build(s, *a))
    model = starmoe.train(tiny, {"model.moe.router.type": "edited"}).model()
    loss = model.evaluate(_TEXT, limit=2)["loss"]
    _register("edited", logits=lambda self, x: -x @ self.gate.T)
    assert model.evaluate(_TEXT, limit=2)["loss"] == loss


def test_a_new_run_takes_the_folder_and_a_callback_can_stop_it(tiny):
    first = starmoe.Run(tiny, {"out": "run"})
    first.step(2)
    stop = [lambda line: line["step"] == 5 and second.close()]
    second = starmoe.Run(tiny, {"out": "run"}, callbacks=stop)
    assert second.step(100) == 5
    assert _steps(first.finish()) == [*range(1, 9)]


def test_pauses_do_not_count_to_the_time_limit(tiny):
    with starmoe.Run(tiny, {"train.time_limit_minutes": 0.05}) as run:
        run.step()
        time.sleep(3.1)
        assert run.step(2) == 3


def test_an_exit_saves_what_another_thread_is_training(tiny):
    script = f"""import starmoe, threading
going = threading.Event()
run = starmoe.Run({tiny}, {{"out": "run", "train.steps": 10**6}}, callbacks=[lambda _: going.set()])
threading.Thread(target=run.finish, daemon=True).start()
going.wait()"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert starmoe.load("run").run("hi").logits.any()


def test_a_router_cannot_close_its_run(tiny):
    run = None  # A router is tried once as its run opens.
    _register("closing", update_after_step=lambda *_: run and run.close())
    run = starmoe.Run(tiny, {"model.moe.router.type": "closing"})
    with pytest.raises(starmoe.Error, match="must not use the run"):
        run.step()


def test_a_loss_is_one_number_and_an_option_has_its_own_name(tiny):
    _register("wide", loss=lambda self, routing, so_far: routing.scores.mean(0))
    with pytest.raises(starmoe.Error, match="Loss of the wide router in layer 0 must give one"):
        starmoe.train(tiny, {"model.moe.router.type": "wide"})
    for name in ("jitter", "type"):
        with pytest.raises(starmoe.InputError, match=f"{name} is already a key"):
            _register("clashing", **{name: starmoe.option(0.5)})


def test_inputs_are_not_taken_apart(trained):
    model = trained.model()
    assert 3 not in model.run("hello there", leave_out="1:3").routes[1].experts
    with pytest.raises(starmoe.InputError, match="leave_out"):
        model.run("hello", leave_out="12")
    with pytest.raises(starmoe.InputError, match="input_ids"):
        model.run({"input_ids": [[1, 2]]})


def test_a_tracker_keeps_runs_apart_and_marks_a_failure(tiny, tmp_path):
    import mlflow

    store = (tmp_path / "mlruns").as_uri()
    callback = starmoe.callbacks.MLflow(tracking_uri=store)
    starmoe.train(tiny, {"out": "a"}, callbacks=[callback])
    ids = [callback.run_id]
    with pytest.raises(ZeroDivisionError):
        starmoe.train(tiny, {"out": "b", "seed": 1}, callbacks=[callback, lambda line: 1 / 0])
    runs = [mlflow.MlflowClient(store).get_run(one) for one in (*ids, callback.run_id)]
    assert [(r.data.params["seed"], r.info.status) for r in runs] == [
        ("0", "FINISHED"),
        ("1", "FAILED"),
    ]
