"""Runs commands so that neither they nor their children can outlast a time limit."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 3  # After one process has failed, the others have this long to say what they saw.
_KEPT_BYTES = 1 << 20  # Only the end of a longer output is read.


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ended:
    status: int | None  # None means that it was cut off; a signal's number is negative.
    output: str
    errors: str

    def complaint(self) -> str:
        """Says how it ended, with the line of its messages that most likely says why."""
        if self.status is None:
            how = "it was cut off"
        elif self.status < 0:
            how = f"it was ended by a signal ({signal.strsignal(-self.status)})"
        else:
            how = f"it exited with status {self.status}"
        lines = (self.errors.strip() or self.output.strip()).splitlines()
        errors = [line for line in lines if line.startswith("error:") or "Error: " in line]
        return ": ".join([how, *(errors or lines)[-1:]])


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    # A process that is stuck in the driver may never end, and must not hold up the others.
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)


def _read(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_BYTES))
    return file.read().decode(errors="replace")


def run_together(
    commands: Sequence[Command], folder: Path, must_stop: Callable[[], bool]
) -> list[Ended]:
    """Each command gets a process group, which is killed whole however the command ends."""
    with ExitStack() as stack:
        processes, files = [], []
        for command in commands:
            output, errors = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
            process = subprocess.Popen(
                command.arguments,
                cwd=folder,
                env=os.environ | command.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                process_group=0,
            )
            stack.callback(_kill_group, process)
            processes.append(process)
            files.append((output, errors))

        last_sound = time.monotonic()
        while None in (statuses := [process.poll() for process in processes]):
            if not any(statuses):
                last_sound = time.monotonic()
            if must_stop() or time.monotonic() - last_sound > _GRACE_SECONDS:
                break
            time.sleep(_POLL_SECONDS)
        return [
            Ended(status, _read(output), _read(errors))
            for status, (output, errors) in zip(statuses, files, strict=True)
        ]
