"""Runs clang-tidy on every C++ and CUDA source, except those that passed with the same content."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = "clang-tidy-22"
GCC_ONLY = ("--param", "-fsanitize", "-fno-sanitize", "-Wno-maybe", "-Werror")


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def flags_by_source(build: Path) -> dict[Path, list[str]]:
    """Kernels are checked as the host execution compiles them, since clang lags behind nvcc."""
    # Clang has no omp.h of its own here, and reads GCC's once an attribute loses its argument.
    openmp = ["-idirafter", output_of("g++", "-print-file-name=include")]
    openmp += ["-D__malloc__(...)=__malloc__"]
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(entry["command"])
        if Path(compiler).name != "nvcc":
            kept = [word for word in words[: words.index("-o")] if not word.startswith(GCC_ONLY)]
            flags[Path(entry["file"])] = ["-x", "c++", *kept, *openmp]
    return flags


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
    return [ROOT / name for name in names if (ROOT / name).exists()]


def fingerprint(source: Path, flags: list[str], tool: str) -> str:
    """Of all that decides the outcome, but not of where the checkout is."""
    files = {source, ROOT / ".clang-tidy"}
    pending = [source]
    for flag in flags:  # Headers that stand in for a vendor's are included by their bare names.
        if flag.startswith(f"-I{ROOT}/tests"):
            pending += Path(flag[2:]).iterdir()
    while pending:
        file = pending.pop()
        files.add(file)
        pending += [header for header in direct_includes(file) if header not in files]
    digest = hashlib.sha256(
        (tool + shlex.join([str(source), *flags])).replace(str(ROOT), "").encode()
    )
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def passes(source: Path, flags: list[str], mark: Path) -> bool:
    if mark.exists():
        return True
    command = [CLANG_TIDY, "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode == 0:
        mark.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    tool = output_of(CLANG_TIDY, "--version").splitlines()[0]

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [
            pool.submit(passes, source, flags, arguments.cache / fingerprint(source, flags, tool))
            for source, flags in flags_by_source(arguments.build).items()
        ]
    failed = sum(not job.result() for job in jobs)
    print(f"clang-tidy: findings in {failed} of {len(jobs)} sources")
    return 1 if failed or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
