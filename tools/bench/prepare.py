"""Times `starmoe prepare` beside the `tokenizers` package, on the same cores and the same text.

starmoe's time is that of the whole command: loading the tokenizer, reading the text and writing
the shards. The package's is that of `encode_batch_fast` alone, on documents that are in memory.
"""

import gzip
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from tokenizers import Tokenizer

from program import Program, make_parser

_BATCH_DOCUMENTS = 1000


def read_documents(text: Path) -> list[str]:
    with (gzip.open if text.suffix == ".gz" else open)(text, "rt", encoding="utf-8-sig") as file:
        return [json.loads(line)["text"] for line in file if line.strip()]


def time_starmoe(program: Program, tokenizer: Path, text: Path) -> tuple[float, int]:
    """Returns the seconds and the tokens."""
    flags = ("--tokenizer", tokenizer, "--out", text.with_suffix(""), "--no-eod", "--overwrite")
    start = time.perf_counter()
    tokens = program.report("prepare", text, *flags)["tokens"]
    return time.perf_counter() - start, tokens


def time_package(tokenizer: Path, documents: list[str]) -> tuple[float, int]:
    encoder = Tokenizer.from_file(str(tokenizer / "tokenizer.json"))
    encoder.no_truncation()
    encoder.no_padding()
    tokens = 0
    start = time.perf_counter()
    for first in range(0, len(documents), _BATCH_DOCUMENTS):
        batch = documents[first : first + _BATCH_DOCUMENTS]
        tokens += sum(map(len, encoder.encode_batch_fast(batch, add_special_tokens=False)))
    return time.perf_counter() - start, tokens


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("text", type=Path, help="a .jsonl or .jsonl.gz file")
    parser.add_argument("tokenizers", type=Path, nargs="+", help="folders with a tokenizer.json")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="the best of these is shown")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(options.threads)

    documents = read_documents(options.text)
    megabytes = sum(len(document.encode()) for document in documents) / 1e6
    print(f"{megabytes:.1f} MB in {len(documents)} documents, on {options.threads} cores\n")
    print("| Tokenizer | Tokens | starmoe, MB/s | tokenizers, MB/s | Ratio |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text.jsonl"
        lines = (json.dumps({"text": document}, ensure_ascii=False) for document in documents)
        text.write_text("\n".join(lines), encoding="utf-8")
        for tokenizer in options.tokenizers:
            ours, theirs = [], []
            for _ in range(options.rounds):
                ours.append(time_starmoe(options.starmoe, tokenizer, text))
                theirs.append(time_package(tokenizer, documents))
            (seconds, tokens), (their_seconds, their_tokens) = min(ours), min(theirs)
            if tokens != their_tokens:
                sys.exit(f"{tokenizer}: {tokens} tokens, but the package has {their_tokens}")
            print(
                f"| {tokenizer.absolute().name} | {tokens} | {megabytes / seconds:.1f} "
                f"| {megabytes / their_seconds:.1f} | {their_seconds / seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
