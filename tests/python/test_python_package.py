"""The stubs, the notebooks and the manual's examples."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from starmoe import _core

ROOT = Path(__file__).resolve().parents[2]


def test_the_stub_describes_the_module():
    stub = (ROOT / "tools/python/starmoe/_core.pyi").read_text()
    declared = set(re.findall(r"^\s*(?:def|class) ([a-zA-Z]\w*)", stub, re.MULTILINE))
    kinds = [_core, *(value for value in vars(_core).values() if isinstance(value, type))]
    assert declared == {name for kind in kinds for name in vars(kind) if name[0] != "_"}


@pytest.mark.parametrize(
    "notebook", sorted(ROOT.glob("docs/notebooks/*.ipynb")), ids=lambda p: p.stem
)
def test_a_notebook_runs(notebook):
    page = nbformat.read(notebook, as_version=4)
    NotebookClient(page, timeout=600, kernel_name="python3").execute()
    shown = [output.get("data", {}) for cell in page.cells for output in cell.get("outputs", [])]
    assert any("text/html" in data for data in shown)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run(page):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert blocks
    Path("examples.py").write_text(_SMALLER + "\n".join(blocks))
    subprocess.run([sys.executable, "examples.py"], check=True)


# A file that is named like a bundled recipe is taken in its place.
_SMALLER = """
import pathlib, starmoe
share = next(pathlib.Path(starmoe.__file__).parents[2].glob("share/starmoe"))
pathlib.Path("quickstart").write_text(
    f"extends: {share}/recipes/quickstart.yaml\\n"
    "model: {layers: 2, width: 32, vocab_size: 512}\\n"
    "data: {valid_samples: 4, seq_len: 32}\\n"
    "train: {steps: 14, batch_size: 2}\\n"
)
"""
