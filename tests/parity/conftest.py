import gc
import os
import random
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools" / "bench"))

from program import DEFAULT_PROGRAM, Program
from tokens import train_tokenizer

pytest.register_assert_rewrite("checks")
gc.set_threshold(100_000)  # At the default, scanning PyTorch's objects is a tenth of Python's time.


def pytest_addoption(parser):
    parser.addoption("--starmoe", type=Path, default=DEFAULT_PROGRAM, help="the program to test")
    parser.addoption("--device", help="where starmoe trains, whatever the test says")
    parser.addoption("--long", action="store_true", help="run the long form of every test")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: it runs only with --long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With STARMOE_NO_SKIPS set, as in CI, a test that cannot run fails."""
    report = yield
    if report.skipped and os.environ.get("STARMOE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"STARMOE_NO_SKIPS is set, so this test must run: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="session")
def starmoe(request):
    device = request.config.getoption("--device")
    overrides = (f"device={device}",) if device else ()
    return Program(request.config.getoption("--starmoe").resolve(), overrides)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("STARMOE_TEST_DATA"):
        pytest.skip("STARMOE_TEST_DATA is not set")
    return Path(os.environ["STARMOE_TEST_DATA"])


@pytest.fixture(scope="session")
def sentences():
    """Made-up words, some beyond ASCII."""
    draw = random.Random(0)
    syllables = [start + end for start in "bdklmnstvž" for end in ("a", "é", "i", "on", "ur")]
    words = ["".join(draw.choices(syllables, k=draw.randint(1, 3))) for _ in range(300)]
    return [" ".join(draw.choices(words, k=draw.randint(3, 12))) + "." for _ in range(400)]


@pytest.fixture(scope="session")
def tokenizer(sentences, tmp_path_factory):
    """The path of a SentencePiece model with 131 pieces."""
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.model"
    path.write_bytes(train_tokenizer(sentences, 131))
    return path
