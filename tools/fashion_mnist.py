"""Writes Fashion-MNIST's IDX files as class folders: OUT/{train,test}/CLASS/NUMBER.png.

It needs Pillow. The files are Zalando Research's, and Debian has them:

    apt-get install dataset-fashion-mnist
    python3 tools/fashion_mnist.py /usr/share/datasets/fashion-mnist data/fashion
"""

import argparse
import gzip
import math
import struct
import sys
import zlib
from pathlib import Path

from PIL import Image

CLASSES = "t_shirt trouser pullover dress coat sandal shirt sneaker bag ankle_boot"
SPLITS = {"train": "train", "test": "t10k"}
SIDE = 28


def read_idx(path: Path, item: tuple[int, ...]) -> list[bytes]:
    """Returns the items of a gzipped IDX file, each of which must be bytes of the given shape."""
    try:
        data = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error) as error:
        sys.exit(f"error: cannot read {path}: {error}")
    start, size = 8 + 4 * len(item), math.prod(item)
    count, rest = divmod(len(data) - start, size)
    layout = f">4B{1 + len(item)}I"
    if (
        count < 1
        or rest
        or data[:start] != struct.pack(layout, 0, 0, 8, 1 + len(item), count, *item)
    ):
        sys.exit(f"error: {path} is damaged, or is not Fashion-MNIST's file of that name")
    return [data[at : at + size] for at in range(start, len(data), size)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="the folder with the four *-ubyte.gz files")
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    classes = CLASSES.split()

    splits = {}
    for split, prefix in SPLITS.items():
        if (folder := arguments.out / split).exists():
            parser.error(f"{folder} exists; remove it, or choose another folder")
        photos = read_idx(arguments.source / f"{prefix}-images-idx3-ubyte.gz", (SIDE, SIDE))
        labels = b"".join(read_idx(arguments.source / f"{prefix}-labels-idx1-ubyte.gz", ()))
        if len(labels) != len(photos) or max(labels) >= len(classes):
            sys.exit(f"error: the {prefix} labels in {arguments.source} do not fit the photos")
        splits[folder] = photos, labels

    for folder, (photos, labels) in splits.items():
        for name in classes:
            (folder / name).mkdir(parents=True)
        for number, (photo, label) in enumerate(zip(photos, labels, strict=True)):
            image = Image.frombytes("L", (SIDE, SIDE), photo)
            image.save(folder / classes[label] / f"{number:05}.png")
        print(f"{len(photos)} photos in {folder}", file=sys.stderr)


if __name__ == "__main__":
    main()
