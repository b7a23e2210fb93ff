"""What keeps a long-lived model, run or study sound while the world around it changes."""

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from starmoe._errors import Error, InputError


class Turn:
    """A lock that its holder cannot take again, as a router might by calling back."""

    def __init__(self) -> None:
        self.lock, self._is_taken = threading.RLock(), False

    def __enter__(self) -> None:
        self.lock.acquire()
        if self._is_taken:
            self.lock.release()
            raise Error("a router must not use the run or the model that is calling it")
        self._is_taken = True

    def __exit__(self, *exception: object) -> None:
        self._is_taken = False
        self.lock.release()


class PinnedFiles:
    """Holds a folder's files open, so that they outlast a run that prunes its checkpoints."""

    def __init__(self, folder: Path) -> None:
        self._original, self._links = folder, Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self._links, ignore_errors=True)
        self._files = [*filter(Path.is_file, folder.iterdir())]
        self._identities = []
        for file in self._files:
            handle = os.open(file, os.O_PATH)
            weakref.finalize(self, os.close, handle)
            self._identities.append(os.fstat(handle))
            (self._links / file.name).symlink_to(f"/proc/{os.getpid()}/fd/{handle}")

    def folder(self) -> Path:
        """The original one while it has those files, and then one of links to them."""
        pairs = zip(self._files, self._identities, strict=True)
        is_whole = all(file.exists() and os.path.samestat(file.stat(), was) for file, was in pairs)
        return self._original if is_whole else self._links


def check_working_folder(started_in: Path, what: str) -> None:
    """Elsewhere, a recipe's relative paths would start another run."""
    if Path.cwd() != started_in:
        raise InputError(f"this {what} began in {started_in}; change to that folder to go on")
