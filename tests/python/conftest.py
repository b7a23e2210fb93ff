"""These tests import the package from build/python, which tools/test puts on PYTHONPATH."""

import os
import signal
import sys
from pathlib import Path

import pytest

import starmoe

os.environ |= {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools" / "bench"))


@pytest.fixture(scope="session")
def tiny():
    return {
        "device": "cpu",
        "precision": "fp32",
        "model": {
            "layers": 2, "width": 32, "heads": 2, "vocab_size": 400, "init_std": 0.1,
            "moe": {"experts": 4, "expert_width": 24, "router": {"type": "linear"}},
        },
        "data": {
            "train": ["bundled:fortunes-valid.jsonl"], "valid": ["bundled:fortunes-valid.jsonl"],
            "valid_samples": 4, "seq_len": 32,
        },
        "train": {"steps": 8, "batch_size": 4, "log_every": 1, "eval_every": 4},
        "optimizer": {"lr": 0.01, "warmup_steps": 2, "eps": 1e-5},
    }  # fmt: skip


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    return starmoe.train(tiny, {"out": tmp_path_factory.mktemp("trained") / "run"})
