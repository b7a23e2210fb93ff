"""Runs clang-tidy on every unit of C++ and CUDA, except those that passed with the same content."""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG = "clang++-22"
CLANG_TIDY = "clang-tidy-22"
GCC_ONLY = ("--param", "-fsanitize", "-fno-sanitize", "-Wno-maybe", "-Wno-subobject", "-Werror")

# Most of the time goes into parsing libraries, so sources that use the same ones share that work.
STANDARD_HEADERS = ("algorithm", "cmath", "filesystem", "functional", "map", "memory", "vector")
LARGE_HEADERS = (
    "absl/container/inlined_vector.h",
    "fmt/format.h",
    "nlohmann/json.hpp",
    "gmock/gmock.h",
)
FLAGS_OF_HEADERS = ("-std", "-f", "-DNDEBUG", "-DFMT", "-DGTEST")
FEWEST_TO_SHARE = 4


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
        if Path(compiler).name == "nvcc" or "cmake_pch" in entry["file"]:
            continue
        if "nanobind" in Path(entry["file"]).parts:  # Its own sources are built with ours.
            continue
        words = words[: words.index("-o")]
        if "-include" in words:  # Clang cannot read GCC's precompiled header.
            del words[words.index("-include") : words.index("-include") + 2]
        kept = [word for word in words if not word.startswith((*GCC_ONLY, "-O"))]
        flags[Path(entry["file"])] = ["-x", "c++", *kept, *openmp]
    return flags


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
    return [ROOT / name for name in names if (ROOT / name).exists()]


def files_read(source: Path, flags: list[str]) -> list[Path]:
    """The source, and the project's headers that it reaches."""
    files = {source}
    pending = [source]
    for flag in flags:  # Headers that stand in for a vendor's are included by their bare names.
        if flag.startswith(f"-I{ROOT}/tests"):
            pending += Path(flag[2:]).iterdir()
    while pending:
        file = pending.pop()
        files.add(file)
        pending += [header for header in direct_includes(file) if header not in files]
    return sorted(files)


def fingerprint(source: Path, flags: list[str], tool: str) -> str:
    """Hashes all that decides the outcome, but not where the checkout is."""
    digest = hashlib.sha256(
        (tool + shlex.join([str(source), *flags])).replace(str(ROOT), "").encode()
    )
    for file in [ROOT / ".clang-tidy", *files_read(source, flags)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def precompile_headers(flags: dict[Path, list[str]], folder: Path) -> dict[Path, list[str]]:
    """Returns the flags, with a precompiled header for the sources that can share one."""
    groups = defaultdict(list)
    for source, words in flags.items():
        text = "".join(file.read_text() for file in files_read(source, words))
        large = tuple(name for name in LARGE_HEADERS if f"#include <{name}>" in text)
        options = tuple(word for word in words if word.startswith(FLAGS_OF_HEADERS))
        groups[large, options].append(source)
    result = dict(flags)
    for number, ((large, options), sources) in enumerate(groups.items()):
        if len(sources) < FEWEST_TO_SHARE:
            continue
        header, compiled = folder / f"{number}.hpp", str(folder / f"{number}.pch")
        header.write_text("".join(f"#include <{name}>\n" for name in STANDARD_HEADERS + large))
        output_of(CLANG, *options, "-fpch-instantiate-templates", str(header), "-o", compiled)
        result |= {source: [*flags[source], "-include-pch", compiled] for source in sources}
    return result


def passes(source: Path, flags: list[str], mark: Path) -> bool:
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

    flags = flags_by_source(arguments.build)
    marks = {source: arguments.cache / fingerprint(source, flags[source], tool) for source in flags}
    changed = {source: flags[source] for source in flags if not marks[source].exists()}
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cores) as pool:
        jobs = [
            pool.submit(passes, source, words, marks[source])
            for source, words in precompile_headers(changed, Path(folder)).items()
        ]
    failed = sum(not job.result() for job in jobs)
    print(f"clang-tidy: findings in {failed} of {len(flags)} units")
    return 1 if failed or not flags else 0


if __name__ == "__main__":
    sys.exit(main())
