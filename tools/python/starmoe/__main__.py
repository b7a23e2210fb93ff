"""The `starmoe` command. `starmoe --import FILE COMMAND ...` first runs a file that has routers."""

import importlib
import os
import runpy
import signal
import sys
import threading
from pathlib import Path

from starmoe import _commands, _core


def _import(code: str) -> None:
    """Takes a file, or the name of a module."""
    if not code.endswith(".py"):
        importlib.import_module(code)
        return
    sys.path.insert(0, str(Path(code).resolve().parent))
    runpy.run_path(os.path.abspath(code), run_name=Path(code).stem)


def _stop_with_parent() -> None:
    """The parent holds standard input open for as long as it lives."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.stdout = sys.stderr  # What a router prints must not mix with a command's results.
    program, arguments = list(_commands.PROGRAM), sys.argv[1:]
    if arguments[:1] == [_commands.CHILD_FLAG]:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        arguments = arguments[1:]
    while len(arguments) > 1 and arguments[0] in ("--import", _commands.ROUTERS_FLAG):
        flag, code, *arguments = arguments
        program += [flag, code]
        try:
            (_import if flag == "--import" else _commands.load_routers)(code)
        except (FileNotFoundError, ModuleNotFoundError) as error:
            print(f"error: {flag} {code}: {error}", file=sys.stderr)
            return 2
    return _core.run_command([*map(os.fsencode, program)], [*map(os.fsencode, arguments)])


if __name__ == "__main__":
    sys.exit(main())
