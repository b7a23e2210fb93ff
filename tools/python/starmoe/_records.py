"""Recipes that go in as files, and metrics that come out as lines."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from starmoe._commands import Keys, StrPath, as_json

Line = dict[str, Any]


def as_file(owner: object, keys: StrPath | Keys, name: str) -> str:
    """Passes on a path or a bundled name. A dict becomes a file that lasts as `owner` does."""
    if not isinstance(keys, Mapping):
        return os.fspath(keys)
    folder = tempfile.mkdtemp()
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    file = Path(folder) / f"{name}.yaml"
    file.write_text(as_json(_anchored(keys)), encoding="utf-8")
    return str(file)


def _anchored(keys: Keys) -> Keys:
    """A file finds what it extends beside itself, but a dict means the working folder."""
    anchored = dict(keys)
    if os.path.isfile(anchored.get("extends", "")):
        anchored["extends"] = os.path.abspath(anchored["extends"])
    if isinstance(anchored.get("base"), Mapping):
        anchored["base"] = _anchored(anchored["base"])
    return anchored


def _whole_lines(file: Path, offset: int = 0) -> list[bytes]:
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            return [line for line in stream if line.endswith(b"\n")]
    except FileNotFoundError:
        return []


def read_metrics(folder: Path) -> list[Line]:
    return [*map(json.loads, _whole_lines(folder / "metrics.jsonl"))]


class NewMetrics:
    """Follows a run's log from now on."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "metrics.jsonl"
        lines = _whole_lines(self._file)
        self._seen = set(map(hash, lines))
        self._end, self._last = sum(map(len, lines)), b"".join(lines[-1:])

    def take(self) -> list[Line]:
        start = self._end - len(self._last)
        lines = _whole_lines(self._file, start)
        if self._last and lines[:1] != [self._last]:  # A resume has cut the log back.
            start, lines = 0, _whole_lines(self._file)
        self._end, self._last = start + sum(map(len, lines)), b"".join(lines[-1:])
        new = [line for line in lines if hash(line) not in self._seen]
        self._seen.update(map(hash, new))
        return [*map(json.loads, new)]
