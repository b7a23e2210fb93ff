"""Runs the command line in a process of its own, which knows this one's routers.

So ranks and a study's cells start as they always do, and no failure can end this interpreter.
"""

import codecs
import json
import os
import pickle
import re
import select
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from starmoe._errors import Error, InputError

StrPath = str | os.PathLike[str]
Keys = Mapping[str, Any]

PROGRAM = (sys.executable, "-P", "-m", "starmoe")
CHILD_FLAG, ROUTERS_FLAG = "--child-of-python", "--pickled-routers"

# Each of these registers a router, under its name.
Registrations = dict[str, Callable[[], object]]
registrations: Registrations = {}

_ERROR_LINE = re.compile(r"(\[\d+\] )?error: ")
_POLL_SECONDS = 0.1


def as_json(value: object) -> str:
    """JSON is also YAML. Paths and NumPy's numbers are taken as plain values."""

    def plain(other: Any) -> object:
        return other.tolist() if isinstance(other, np.generic | np.ndarray) else os.fspath(other)

    return json.dumps(value, indent=None, ensure_ascii=False, default=plain)


def as_overrides(keys: Keys | None) -> list[str]:
    """None restores a key's default."""
    if not isinstance(keys, Mapping | None):
        raise TypeError('overrides are a dict, such as {"train.steps": 100}')
    return [f"{key}={'' if v is None else as_json(v)}" for key, v in (keys or {}).items()]


def as_flags(options: Keys) -> list[str]:
    """Turns seq_len=128 into --seq-len=128. Options that are None or False are left out."""
    flags = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        if value is None or isinstance(value, bool):
            flags += [flag] if value else []
        elif is_list and name == "data":
            flags += [flag, *map(str, value)]
        else:
            flags.append(f"{flag}={','.join(map(str, value)) if is_list else value}")
    return flags


def load_routers(file: str) -> None:
    path, routers = pickle.loads(Path(file).read_bytes())
    sys.path.extend(folder for folder in path if folder not in sys.path)
    for name, router in routers.items():
        try:
            pickle.loads(router)()
        except (ImportError, AttributeError) as error:
            print(
                f"warning: this process will not know the router {name}: {error}", file=sys.stderr
            )


def _save_routers(known: Registrations, file: Path) -> None:
    routers = {}
    for name, register in known.items():
        try:
            routers[name] = cloudpickle.dumps(register)
        except (pickle.PicklingError, TypeError) as error:
            warnings.warn(f"other processes will not know the router {name}: {error}", stacklevel=2)
    file.write_bytes(pickle.dumps((sys.path, routers)))


class _Messages:
    """Shows a process's messages as they come, but keeps its error for the exception."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.decoder = stream, codecs.getincrementaldecoder("utf-8")("replace")
        self.unfinished, self.last, self.error = "", "", ""

    def relay(self) -> bool:
        """Waits a moment for more. Returns False at their end."""
        if not select.select([self.stream], [], [], _POLL_SECONDS)[0]:
            return True
        block = os.read(self.stream.fileno(), 1 << 16)
        *lines, self.unfinished = (self.unfinished + self.decoder.decode(block)).split("\n")
        for line in lines:
            if self.error or _ERROR_LINE.match(line):
                self.error += line + "\n"
            else:
                print(line, file=sys.stderr, flush=True)
                self.last = self.last if line.startswith("Run with --help") else line
        return bool(block)


def run(
    arguments: Iterable[StrPath],
    meanwhile: Callable[[], object] = lambda: None,
    known: Registrations = registrations,
) -> str:
    """Returns what the command prints. After an exception here, it first saves and stops."""
    words = [os.fspath(word) for word in arguments]
    search = [*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(__file__).parent.parent)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        _save_routers(known, routers := Path(folder) / "routers")
        process = subprocess.Popen(
            [*PROGRAM, CHILD_FLAG, ROUTERS_FLAG, routers, *words],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search)},
            start_new_session=True,  # A terminal's Ctrl-C must reach it only once.
        )
        with process:
            assert process.stderr is not None
            messages = _Messages(process.stderr)
            try:
                while messages.relay():
                    meanwhile()
                process.wait()
            finally:
                _stop(process, messages)
        meanwhile()
        output.seek(0)
        printed = output.read().decode(errors="replace")
    # A failed self-test or a diverged study still has results, and a time limit is no error.
    if not messages.error and (
        process.returncode in (0, 128 + signal.SIGALRM) or _is_json(printed)
    ):
        return printed
    message = messages.error.removeprefix("error: ").strip() or messages.last
    if process.returncode < 0:
        message = f"starmoe {words[0]} was ended by {signal.Signals(-process.returncode).name}"
    raise (InputError if process.returncode == 2 else Error)(message)


def _is_json(printed: str) -> bool:
    return printed.startswith("{") and printed.rstrip().endswith("}")


def _stop(process: subprocess.Popen[bytes], messages: _Messages) -> None:
    """A second Ctrl-C does not wait for the save."""
    process.terminate()
    try:
        while messages.relay():
            pass
    except KeyboardInterrupt:
        process.kill()
        raise


def command(name: str, *arguments: StrPath, **options: Any) -> dict[str, Any]:
    """Runs any command that has --json, and returns its result.

    command("check", "star_182m", "device=cuda", ranks=8)
    """
    return result_of([name, *arguments], options, registrations)


def result_of(words: Iterable[StrPath], options: Keys, known: Registrations) -> dict[str, Any]:
    return dict(json.loads(run([*words, "--json", *as_flags(options)], known=known)))
