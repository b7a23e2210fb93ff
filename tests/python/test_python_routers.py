"""Routers that are written in Python."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import python_routers
import starmoe
from starmoe import init


def _losses(run):
    return [line[name] for line in run.metrics for name in ("loss", "aux_loss", "grad_norm")]


def _train(tiny, router, ranks=1, **more):
    keys = {"out": f"{router}-{ranks}", "model.moe.router.type": router} | more
    return starmoe.train(tiny, keys, ranks=ranks)


@pytest.mark.parametrize("ranks", [1, 2])
def test_copies_train_as_the_originals_do(tiny, ranks):
    layout = {"parallel.expert_ranks": ranks}
    ours, theirs = (_train(tiny, name, ranks, **layout) for name in ("python_linear", "linear"))
    assert _losses(ours) == _losses(theirs)
    layout["model.moe.router.gha_rate"] = 0.02
    ours, theirs = (_train(tiny, name, ranks, **layout) for name in ("python_star", "star"))
    assert _losses(ours) == pytest.approx(_losses(theirs), rel=1e-5)
    bases = [run.model().weights["layers.1.moe.router.basis"] for run in (ours, theirs)]
    np.testing.assert_allclose(*bases, atol=1e-5)


@starmoe.register_router("everything")
class Everything(starmoe.Router):
    """It has each part of the interface that the two copies lack."""

    rate = starmoe.option(0.1, "The bias's step.")
    free_experts = (1, 0)

    def build(self, setup, scope):
        self.gate = scope.parameter("gate", (setup.experts, setup.width), init.normal(0.1))
        self.link = scope.for_all_layers().parameter("link", (setup.experts,), init.constant(0.5))
        self.table = scope.parameter("table", (setup.vocab_size, setup.experts), init.normal(0.1))
        self.guess = scope.parameter("guess", (setup.experts,), init.constant(0))
        self.bias = scope.state("bias", (setup.experts,), init.constant(0))

    def carry(self, tokens):
        own = tokens.x @ self.gate.T + self.embed(self.table, tokens)
        return own if tokens.carried is None else own + self.link * tokens.carried.tanh()

    def score(self, tokens):
        noise = tokens.draw("noise", self.setup.experts) if tokens.training else 0
        return tokens.carried + 0.1 * noise

    def select(self, scores, tokens):
        k = self.setup.top_k
        return starmoe.Selection((scores + self.bias).topk_mask(k), tokens.count * k)

    def weigh(self, scores, selection):
        return scores.masked_fill(~selection.mask, -np.inf).softmax(-1)

    def loss(self, routing, so_far):
        shares = routing.observed.per_token("counts")
        return 0.1 * (shares * routing.scores.softmax(-1).mean(0)).sum()

    def expert_loss(self, routing, experts):
        answers = experts.project(self.gate).square().mean()
        return 0.1 * (experts.outputs(routing.weights).square().mean() + answers)

    def hindsight_loss(self, routing, slopes):
        return (self.guess - slopes.abs()).square().mean()

    def observe(self, routing):
        return {"counts": routing.mask.sum(0)}

    def update_after_step(self, layer, model):
        self.bias -= self.rate * (layer.per_token("counts") - layer.per_token("counts").mean())

    def report(self, totals):
        return {"bias": self.bias.tolist(), "spread": self.bias.norm().item()}


def test_the_whole_interface_keeps_the_contract_and_trains_on_any_layout(tiny):
    assert starmoe.selftest("everything")["failed"] == 0
    one = _train(tiny, "everything", **{"train.micro_batch_size": 4})
    two = _train(tiny, "everything", 2, **{"parallel.expert_ranks": 2, "train.recompute": True})
    assert _losses(two) == pytest.approx(_losses(one), rel=1e-4)
    last = one.metrics[-1]
    assert last["router/1/spread"] == pytest.approx(np.linalg.norm(last["router/1/bias"]))
    assert last["router/1/spread"] > 0
    assert one.model().weights["layers.0.moe.router.guess"].any()


def test_it_trains_through_the_cuda_back_end(tiny):
    on_host = Path(starmoe.__file__).parents[2] / "cuda_host"
    if not on_host.exists():
        assert not os.environ.get("STARMOE_NO_SKIPS")
        pytest.skip("the CUDA host build needs the CUDA toolkit's headers")
    keys = {"train.steps": 2, "train.batch_size": 2, "data.seq_len": 8, "model.width": 16}
    keys |= {"model.moe.router.type": "python_star", "data.valid_samples": 1}
    expected = starmoe.train(tiny, keys | {"out": "cpu"})
    script = f"import python_routers, starmoe; starmoe.train({tiny}, {keys | {'device': 'cuda'}})"
    folders = os.pathsep.join(sys.path)
    environment = os.environ | {"LD_LIBRARY_PATH": str(on_host), "PYTHONPATH": folders}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    lines = starmoe._records.read_metrics(Path("runs/recipe"))
    losses = [line["loss"] for line in expected.metrics]
    assert [line["loss"] for line in lines] == pytest.approx(losses, rel=1e-5)


def test_the_selftest_finds_a_planted_fault():
    @starmoe.register_router("peeks")
    class Peeks(python_routers.Linear):
        def logits(self, x):
            return super().logits(x - x.mean(0))

    report = starmoe.selftest("peeks")
    assert report["failed"] > 0
    assert "later tokens" in str(report)


def test_a_study_knows_a_router_that_no_file_defines(tiny):
    @starmoe.register_router("local")
    class Local(python_routers.Linear):
        pass

    arms = {name: {"model.moe.router.type": name} for name in ("linear", "local")}
    study = starmoe.study({"base": tiny, "seeds": [0, 1], "arms": arms}, jobs=2)
    assert study.results["arms"][1]["differences"] == [0, 0]


@pytest.mark.parametrize(
    ("body", "message", "cause"),
    [
        ("1 / 0", "Score of the faulty router in layer 0: (.|\n)*ZeroDivision", ZeroDivisionError),
        ("x @ self.gate", "cannot multiply", starmoe.Error),
        ("starmoe.tensor(x.numpy()) @ self.gate.T", "would drop the gradient", starmoe.Error),
        ("np.zeros(3)", "logits must not return this ndarray", type(None)),
        ("None", "must give fp32", type(None)),
        ("setattr(self, 'gate', x)", "self.gate.copy_", AttributeError),
    ],
)
def test_a_mistake_names_its_place(tiny, body, message, cause):
    @starmoe.register_router("faulty")
    class Faulty(python_routers.Linear):
        def logits(self, x):
            return eval(body)

    with pytest.raises(starmoe.Error, match=message) as raised:
        _train(tiny, "faulty")
    assert isinstance(raised.value.__cause__, cause)


def test_what_a_router_keeps_outlives_its_model_safely(tiny, monkeypatch):
    monkeypatch.setattr(starmoe._commands, "registrations", {})  # This one cannot be pickled.
    kept = []

    @starmoe.register_router("hoarder")
    class Hoarder(python_routers.Linear):
        def build(self, setup, scope):
            super().build(setup, scope)
            self.scope = scope

        def score(self, tokens):
            kept.append((self, tokens, tokens.x))
            return super().score(tokens)

    _train(tiny, "hoarder")
    gc.collect()
    for router, tokens, x in kept:
        for use in (x.exp, x.numpy, router.gate.sum, lambda t=tokens: t.x):
            with pytest.raises(starmoe.InputError, match="has ended"):
                use()
    with pytest.raises(starmoe.InputError, match="has ended"):
        router.scope.state("late", (1,), init.constant(0))


def test_a_run_says_where_its_router_is_and_never_runs_it(tiny):
    source = Path(python_routers.__file__).read_text().partition("_ROUNDS")[0]
    Path("mine.py").write_text(source + "open('executed', 'w').close()\n")
    program = [sys.executable, "-m", "starmoe"]
    keys = ["quickstart", "out=run", "train.steps=1", "model={width: 16, heads: 1}", "callbacks=[]"]
    keys += ["data.valid=[]", "model.moe.router.type=python_linear"]
    subprocess.run([*program, "--import", "mine.py", "train", *keys, "--ranks", "2"], check=True)
    os.remove("executed")
    refused = subprocess.run([*program, "generate", "run"], capture_output=True, text=True)
    assert refused.returncode == 2
    assert os.path.abspath("mine.py") in refused.stderr
    assert not os.path.exists("executed")
    assert starmoe.load("run").generate("The", max_tokens=2).startswith("The")


def test_a_built_in_name_is_not_taken_over():
    with pytest.raises(starmoe.Error, match="already a type named 'star'"):
        starmoe.register_router("star")(python_routers.Linear)
