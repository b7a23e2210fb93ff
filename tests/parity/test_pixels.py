"""Decoding and framing against Pillow, bit for bit."""

import io
import random
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
# Each pass of an interlaced PNG has a first row and column, and steps between rows and columns.
ADAM7 = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]
ANIMATED = ("GIF", "WEBP", "TIFF")
ORIENTATION = 0x112
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6


def ours(starmoe, file, *framing):
    command = [starmoe.path.parent / "starmoe_pixels", file, *map(str, framing)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return np.asarray(Image.open(io.BytesIO(output)))


def theirs(file, *framing):
    image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    return np.asarray(framed(image, *framing) if framing else image)


def framed(image, size, resize, sides, resample):
    """Resizes and crops with the arithmetic of torchvision's Resize and CenterCrop."""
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


def png_chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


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
        b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(kind, body) for kind, body in chunks.items())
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


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")]
    + [("GIF", mode, {"interlace": on}) for mode in ("L", "P") for on in (False, True)]
    + [("WEBP", mode, {"lossless": on}) for mode in ("RGB", "RGBA") for on in (False, True)]
    + [("TIFF", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [("TIFF", "RGB", {"compression": name}) for name in ("tiff_lzw", "jpeg", "packbits")]
    + [("TIFF", "1", {"compression": "group4"}), ("GIF", "P", {"transparency": 3})]
    + [(kind, "RGB", {"append_images": [Image.new("RGB", (67, 45))]}) for kind in ANIMATED],
)
def test_other_formats_named_as_a_jpeg(starmoe, tmp_path, kind, mode, options):
    image = noise("RGB").convert(mode) if mode in ("1", "P") else noise(mode)
    image.save(tmp_path / "a.jpg", kind, save_all="append_images" in options, **options)
    assert_same(starmoe, tmp_path / "a.jpg")


def test_a_gif_whose_frame_is_smaller_than_its_canvas(starmoe, tmp_path):
    noise("RGB", 5, 4).quantize(4).save(tmp_path / "a.gif", transparency=2)
    content = bytearray((tmp_path / "a.gif").read_bytes())
    struct.pack_into("<2H", content, 6, 9, 8)
    struct.pack_into("<2H", content, content.index(b",\0\0\0\0") + 1, 3, 1)
    (tmp_path / "a.gif").write_bytes(content)
    assert_same(starmoe, tmp_path / "a.gif")


# A run, three pixels as they are, the end of a row, and so on, with a skip in the last row.
RUNS = bytes([4, 0x12, 0, 3, 0x21, 0x30, 0, 0, 7, 0x31, 0, 0, 0, 2, 2, 0, 5, 0x23, 0, 1])


@pytest.mark.parametrize(
    ("header", "bits", "compression", "masks", "height"),
    [
        (12, 8, 0, (), 3),
        (40, 4, 0, (), 3),
        (40, 4, 2, (), 3),
        (40, 8, 1, (), 3),
        (40, 16, 0, (), 3),
        (40, 16, 3, (0xF800, 0x7E0, 0x1F), 3),
        (108, 24, 0, (), -3),
        (124, 32, 3, (0xFF000000, 0xFF0000, 0xFF00, 0xFF), 3),
    ],
)
def test_bmps_that_pillow_does_not_write(
    starmoe, tmp_path, header, bits, compression, masks, height
):
    draw = random.Random(0)
    runs = {1: RUNS[:6] + b"\5\0" + RUNS[6:], 2: RUNS}
    pixels = runs.get(compression, draw.randbytes((7 * bits + 31) // 32 * 4 * 3))
    if header == 12:
        info = struct.pack("<I4H", header, 7, height, 1, bits)
    else:
        info = struct.pack("<I2i2HI20x", header, 7, height, 1, bits, compression)
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    if bits <= 8:
        info += draw.randbytes((3 if header == 12 else 4) * 2**bits)
    start = 14 + len(info)
    file = tmp_path / "a.bmp"
    file.write_bytes(b"BM" + struct.pack("<3I", start + len(pixels), 0, start) + info + pixels)
    assert_same(starmoe, file)


def turned(orientation, endian=">"):
    exif = Image.Exif()
    exif.endian = endian
    exif[ORIENTATION] = orientation
    return exif


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation(starmoe, tmp_path, kind):
    seen = set()
    for orientation in range(1, 9):
        noise("RGB", 9, 6).save(
            tmp_path / "a", kind, exif=turned(orientation, "<>"[orientation % 2])
        )
        assert_same(starmoe, tmp_path / "a")
        seen.add(theirs(tmp_path / "a").tobytes())
    assert len(seen) == 8


def test_orientation_in_xmp_and_in_imagemagicks_text(starmoe, tmp_path):
    xmp, exif = b'<x tiff:Orientation="6"/>', turned(8).tobytes()
    as_xmp, as_profile = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    as_xmp.add_itxt("XML:com.adobe.xmp", "<tiff:Orientation>5</tiff:Orientation>")
    as_profile.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n", zip=True)
    for kind, options in [
        ("JPEG", {"xmp": xmp}),
        ("JPEG", {"xmp": xmp, "exif": exif}),
        ("WEBP", {"xmp": xmp}),
        ("PNG", {"pnginfo": as_xmp}),
        ("PNG", {"pnginfo": as_profile}),
    ]:
        noise("RGB", 9, 6).save(tmp_path / "a", kind, **options)
        assert theirs(tmp_path / "a").shape == (9, 6, 3)
        assert_same(starmoe, tmp_path / "a")


def assert_refused(starmoe, file, reason):
    result = subprocess.run(
        [starmoe.path.parent / "starmoe_pixels", file], capture_output=True, check=False
    )
    assert result.returncode == 1
    assert f"{file} {reason}" in result.stderr.decode()


@pytest.mark.parametrize("kind", ["BMP", "GIF", "WEBP", "TIFF"])
def test_a_file_that_is_cut_short_is_refused(starmoe, tmp_path, kind):
    noise("RGB").save(tmp_path / "whole", kind)
    content = (tmp_path / "whole").read_bytes()
    for size in (13, 40, len(content) // 2, len(content) - 20):
        (tmp_path / "cut").write_bytes(content[:size])
        assert_refused(starmoe, tmp_path / "cut", "is truncated or damaged")


def test_every_checksum_of_a_png_is_verified(starmoe, tmp_path):
    file = tmp_path / "a.png"
    noise("RGB", 9, 6).save(file, exif=turned(6))
    content = file.read_bytes()
    file.write_bytes(content.replace(b"\0\0\0\1\0\6", b"\0\0\0\1\0\7"))
    assert_refused(starmoe, file, "is truncated or damaged: eXIf")

    # In a chunk of its own, zlib's checksum is not reached until every pixel has been read.
    start = content.index(b"IDAT")
    stream = content[start + 4 : -16]
    chunks = [png_chunk(b"IDAT", part) for part in (stream[:-4], b"oops")]
    file.write_bytes(content[: start - 4] + b"".join(chunks) + content[-12:])
    assert_refused(starmoe, file, "is truncated or damaged: IDAT")


def test_a_tiff_of_measurements_is_refused(starmoe, tmp_path):
    Image.new("I;16", (3, 2)).save(tmp_path / "a.tif")
    assert_refused(starmoe, tmp_path / "a.tif", "has 1 bands of 16 bits")


def test_deep_grey_png_is_scaled_where_pillow_would_clip_it_to_white(starmoe, tmp_path):
    values = write_png(tmp_path / "a.png", GREY, 16, interlaced=False)
    np.testing.assert_array_equal(ours(starmoe, tmp_path / "a.png"), (values >> 8).repeat(3, 2))


@pytest.mark.parametrize("resample", FILTERS)
@pytest.mark.parametrize("sides", ["shorter", "both"])
def test_framing(starmoe, tmp_path, sides, resample):
    draw = random.Random(0)
    # Pillow changes the order of its passes between 40 x 48 and 40 x 49.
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
