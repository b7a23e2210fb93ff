"""Makes ImageNet-C's layout, OUT/CORRUPTION/SEVERITY/CLASS/NAME.JPEG, from any class folders.

As for the benchmark, each photo is resized to 256, cropped to 224, corrupted, and saved as a JPEG
of quality 85. It needs the package's extra `corruptions`.

    python -m starmoe.corrupt_images photos/val photos-c --severities 1 3 5

For a model of another size, give its model.image.size and model.image.resize as --size and
--resize. The severities are made for 224 pixels, so blurs are far harsher on smaller images.
"""

import argparse
import hashlib
import os
import sys
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from imagecorruptions import corrupt, get_corruption_names  # type: ignore[import-not-found]
from PIL import Image

RESIZE, SIZE, QUALITY = 256, 224, 85
LEAST_SIZE = 32  # imagecorruptions refuses smaller images.
NOT_PHOTOS = {".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml"}  # Any other file must be one.
OWN_GENERATOR = {"glass_blur", "impulse_noise"}  # The rest draw from NumPy's global one.


def find_photos(folder: Path, per_class: int | None) -> dict[Path, Path]:
    """Maps the name that a photo's copies take within a set to the photo."""
    photos: dict[Path, Path] = {}
    taken: Counter[str] = Counter()
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for photo in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            if photo.parent == folder or photo.suffix.lower() in NOT_PHOTOS:
                continue
            name = photo.relative_to(folder).with_suffix(".JPEG")
            if taken[name.parts[0]] == per_class:
                break
            taken[name.parts[0]] += 1
            if photos.setdefault(name, photo) != photo:
                sys.exit(f"error: {photos[name]} and {photo} would both become {name}")
    return photos


def framed(photo: Path, resize: int, size: int) -> Image.Image:
    """Resizes and crops the photo as torchvision's Resize and CenterCrop do."""
    with Image.open(photo) as file:
        image = file.convert("RGB")
    width, height = (resize * side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return resized.crop((left, top, left + size, top + size))


def write_copies(
    name: Path,
    photo: Path,
    out: Path,
    sets: Sequence[tuple[str, int]],
    seed: int,
    resize: int,
    size: int,
) -> None:
    try:
        pixels = np.asarray(framed(photo, resize, size))
    except OSError as error:
        sys.exit(f"error: cannot read {photo}: {error}")
    for corruption, severity in sets:
        copy = Path(corruption, str(severity), name)
        # The copy's name is the seed, so that no file depends on the others or the workers.
        own_seed = int.from_bytes(hashlib.sha256(os.fsencode(f"{seed}/{copy}")).digest()[:4])
        np.random.seed(own_seed)
        options = {"seed": own_seed} if corruption in OWN_GENERATOR else {}
        corrupted = corrupt(pixels, severity, corruption, **options)
        (out / copy).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(corrupted).save(out / copy, "JPEG", quality=QUALITY, optimize=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", type=Path, help="a folder with a folder for each class")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--severities", type=int, nargs="+", choices=range(1, 6), default=range(1, 6)
    )
    parser.add_argument(
        "--extra", action="store_true", help="the 4 extra corruptions, in place of the 15"
    )
    parser.add_argument("--size", type=int, default=SIZE, help=f"the side of the crop ({SIZE})")
    parser.add_argument(
        "--resize", type=int, help=f"the shorter side before it ({RESIZE}/{SIZE} of --size)"
    )
    parser.add_argument("--per-class", type=int, help="take only each class's first so many photos")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    if arguments.workers < 1:
        parser.error("--workers must be at least 1")
    if arguments.per_class is not None and arguments.per_class < 1:
        parser.error("--per-class must be at least 1")
    size = arguments.size
    resize = size * RESIZE // SIZE if arguments.resize is None else arguments.resize
    if size < LEAST_SIZE:
        parser.error(f"--size must be at least {LEAST_SIZE}")
    if resize < size:
        parser.error(f"--resize must be at least --size, which is {size}")
    photos = find_photos(arguments.photos, arguments.per_class)
    if not photos:
        parser.error(f"{arguments.photos} has no class folders of photos")

    corruptions = get_corruption_names("validation" if arguments.extra else "common")
    sets = [(corruption, level) for corruption in corruptions for level in arguments.severities]
    for corruption, level in sets:
        if (folder := arguments.out / corruption / str(level)).exists():
            parser.error(f"{folder} exists; remove it, or choose another folder")
    write = partial(
        write_copies, out=arguments.out, sets=sets, seed=arguments.seed, resize=resize, size=size
    )
    with ProcessPoolExecutor(arguments.workers) as pool:
        for done, _ in enumerate(pool.map(write, photos.keys(), photos.values()), 1):
            if done % 100 == 0 or done == len(photos):
                print(f"{done} of {len(photos)} photos, in {len(sets)} sets", file=sys.stderr)


if __name__ == "__main__":
    main()
