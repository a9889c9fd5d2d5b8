"""One array of uint8 RGB pixels, in every file form that holds it exactly."""

import io
import struct
import zipfile
import zlib

import numpy as np
from PIL import Image

# Each pass of Adam7: its first column and row, and its steps.
PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def saved(pixels, kind="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, kind, **options)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def png_chunks(header, data):
    chunks = (b"IHDR" + header, b"IDAT" + data, b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def plain_png(pixels, interlaced=False):
    """Pillow writes neither 16-bit colour nor interlacing."""
    parts = [pixels[top::down, left::across] for left, top, across, down in PASSES] if interlaced else [pixels]
    rows = b"".join(b"\0" + row.tobytes() for part in parts for row in part)
    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 8 * pixels.itemsize, 2, 0, 0, interlaced)
    return png_chunks(header, zlib.compress(rows))


def plain_tiff(data, width, height, bits, photometric=1, channels=1, sample_format=1):
    """Pillow writes neither 12 bits, white at zero nor floating-point colour."""
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: photometric, 273: 8, 277: channels, 279: len(data)}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in (tags | {339: sample_format}).items()]
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(data))
        + data
        + struct.pack("<H", len(entries))
        + b"".join(entries)
        + bytes(4)
    )


def with_palette(pixels):
    colours, indices = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    image = Image.fromarray(indices.reshape(pixels.shape[:2]).astype(np.uint8))
    image.putpalette(colours.tobytes())
    return saved(image)


SAME_PIXELS = {
    "png": saved,
    "png 16-bit": lambda pixels: plain_png((pixels.astype(np.uint16) * 257).astype(">u2")),
    "png palette": with_palette,
    "png opaque alpha": lambda pixels: saved(Image.fromarray(pixels).convert("RGBA")),
    "png interlaced": lambda pixels: plain_png(pixels, interlaced=True),
    "bmp": lambda pixels: saved(pixels, "BMP"),
    "tiff": lambda pixels: saved(pixels, "TIFF", compression="tiff_lzw"),
    "webp": lambda pixels: saved(pixels, "WEBP", lossless=True),
    "gif": lambda pixels: saved(Image.open(io.BytesIO(with_palette(pixels))), "GIF"),
    "npy": npy,
    "npy channels first": lambda pixels: npy(pixels.transpose(2, 0, 1)),
    "npy batch": lambda pixels: npy(pixels[None]),
    "npy float32": lambda pixels: npy(pixels.transpose(2, 0, 1)[None] / np.float32(255)),
    "npy float64": lambda pixels: npy(pixels / 255),
    "npy fortran order": lambda pixels: npy(np.asfortranarray(pixels)),
}
