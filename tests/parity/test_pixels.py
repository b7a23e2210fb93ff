"""Decoding and framing against Pillow, bit for bit."""

import io
import random
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
# Of each pass of an interlaced PNG: the first row and column, and the steps between them.
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6


def ours(starmoe, file, *framing):
    command = [starmoe.path.parent / "starmoe_pixels", file, *map(str, framing)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return np.asarray(Image.open(io.BytesIO(output)))


def theirs(file, *framing):
    image = Image.open(file).convert("RGB")
    return np.asarray(framed(image, *framing) if framing else image)


def framed(image, size, resize, sides, resample):
    """With the arithmetic of torchvision's Resize and CenterCrop."""
    width = height = resize or size
    if resize and sides == "shorter":
        width, height = (int(resize * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    resized = image.resize((width, height), FILTERS[resample])
    return resized.crop((left, top, left + size, top + size))


def assert_same(starmoe, file, *framing):
    np.testing.assert_array_equal(
        ours(starmoe, file, *framing), theirs(file, *framing), f"{file} {framing}", strict=True
    )


def noise(mode, width=67, height=45):
    values = random.Random(0).randbytes(width * height * Image.getmodebands(mode))
    return Image.frombytes(mode, (width, height), values)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"subsampling": "4:4:4"}),
        ("RGB", {"subsampling": "4:2:2"}),
        ("RGB", {"subsampling": "4:2:0"}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"restart_marker_blocks": 3}),
        (
            "RGB",
            {"exif": b"Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0\0\0\0\0"},
        ),  # Turned.
        ("L", {}),
        ("CMYK", {}),
    ],
)
def test_jpeg(starmoe, tmp_path, mode, options, progressive):
    noise(mode).save(tmp_path / "a.jpg", progressive=progressive, **options)
    assert_same(starmoe, tmp_path / "a.jpg")


def test_ycck_jpeg(starmoe, tmp_path):
    """Pillow writes none, but a byte of Adobe's segment makes the same numbers mean YCCK."""
    noise("CMYK").save(tmp_path / "cmyk.jpg")
    content = bytearray((tmp_path / "cmyk.jpg").read_bytes())
    content[content.index(b"Adobe") + 11] = 2
    (tmp_path / "ycck.jpg").write_bytes(content)
    assert (theirs(tmp_path / "ycck.jpg") != theirs(tmp_path / "cmyk.jpg")).any()
    assert_same(starmoe, tmp_path / "ycck.jpg")


def write_png(file, colour, depth, interlaced, width=19, height=13):
    """Random values, which it returns, with a gamma and a transparency that must have no effect."""
    draw = np.random.default_rng(0)
    channels = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}[colour]
    values = draw.integers(2**depth, size=(height, width, channels))
    bits = (values[..., None] >> np.arange(depth)[::-1]) & 1
    rows = [
        b"\0" + np.packbits(row).tobytes()
        for top, left, down, across in (ADAM7 if interlaced else [(0, 0, 1, 1)])
        for row in bits[top::down, left::across]
    ]
    chunks = {b"IHDR": struct.pack(">2I5B", width, height, depth, colour, 0, 0, interlaced)}
    chunks[b"gAMA"] = struct.pack(">I", 100_000)
    if colour == PALETTE:
        chunks |= {b"PLTE": draw.bytes(3 * 2**depth), b"tRNS": b"\0"}
    elif colour in (GREY, RGB):
        chunks[b"tRNS"] = values[0, 0].astype(">u2").tobytes()
    chunks |= {b"IDAT": zlib.compress(b"".join(rows)), b"IEND": b""}
    file.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
            for kind, body in chunks.items()
        )
    )
    return values


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("colour", "depth"),
    [(colour, depth) for colour in (GREY, PALETTE) for depth in (1, 2, 4, 8)]
    + [(colour, depth) for colour in (RGB, GREY_ALPHA, RGBA) for depth in (8, 16)],
)
def test_png_named_as_a_jpeg(starmoe, tmp_path, colour, depth, interlaced):
    write_png(tmp_path / "a.JPEG", colour, depth, interlaced)
    assert_same(starmoe, tmp_path / "a.JPEG")


def test_deep_grey_png_is_scaled_where_pillow_would_clip_it_to_white(starmoe, tmp_path):
    values = write_png(tmp_path / "a.png", GREY, 16, interlaced=False)
    np.testing.assert_array_equal(ours(starmoe, tmp_path / "a.png"), (values >> 8).repeat(3, 2))


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize("sides", ["shorter", "both"])
def test_framing(starmoe, tmp_path, sides, resample):
    draw = random.Random(0)
    # From 40 x 48 to 40 x 49, Pillow changes the order of its passes.
    shapes = [(1, 1), (2, 700), (700, 2), (32, 32), (32, 45), (45, 32), (40, 48), (40, 49)]
    cases = [(shape, 32, resize) for shape in shapes for resize in (0, 32, 37)]
    for _ in range(60):
        size = draw.randint(1, 64)
        shape = draw.randint(1, 200), draw.randint(1, 200)
        cases.append((shape, size, size + draw.randint(0, 9)))
    for (width, height), size, resize in cases:
        file = tmp_path / f"{width}x{height}.png"
        noise("RGB", width, height).save(file, compress_level=0)
        assert_same(starmoe, file, size, resize, sides, resample)


def test_real_photos(starmoe, real_data, long):
    photos = sorted(real_data.glob("images/imagenet_sample/*/*"))
    assert photos
    for photo in photos[:: 1 if long else 5]:
        assert_same(starmoe, photo)
        assert_same(starmoe, photo, 224, 256, "shorter", "bicubic")
        assert_same(starmoe, photo, 224, 224, "both", "bilinear")
