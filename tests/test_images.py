import io
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from taggant import limits
from taggant.errors import InvalidInput, TaggantError, TooLarge
from taggant.inputs.images import decode_image, loses_depth
from taggant.inputs.labels import Labels
from taggant.tracing.copies import as_pixels

from .pictures import SAME_PIXELS, npy, plain_tiff, png_chunks, saved

random = np.random.default_rng(0)
# Few enough colours for a palette.
PIXELS = random.integers(256, size=(200, 3), dtype=np.uint8)[random.integers(200, size=(12, 20))]
EXPECTED = torch.from_numpy(PIXELS).permute(2, 0, 1) / 255
GREY = PIXELS[..., 0]


def pixels_of(data, name):
    return as_pixels(decode_image(data, name))


@pytest.mark.parametrize("form", SAME_PIXELS)
def test_the_same_pixels_decode_alike(form):
    assert torch.equal(pixels_of(SAME_PIXELS[form](PIXELS), "wrong-extension.gif"), EXPECTED)


@pytest.mark.parametrize(
    "data",
    [saved(GREY), saved(GREY.astype(np.uint16) * 257), saved(GREY, "TIFF"), npy(GREY), npy(GREY[..., None] / 255)],
    ids=["png", "16-bit", "tiff", "npy", "npy with a channel"],
)
def test_grey_becomes_three_equal_channels(data):
    assert torch.allclose(pixels_of(data, "grey"), EXPECTED[:1].expand(3, -1, -1), atol=1e-7)


RAMP = np.linspace(0, 1, 4)
DEEP_RAMPS = {
    "12-bit tiff": plain_tiff(bytes.fromhex("000555aaafff"), 4, 1, 12),
    "white is zero": plain_tiff((65535 * (1 - RAMP)).round().astype("<u2").tobytes(), 4, 1, 16, photometric=0),
    "white is zero, 8-bit": plain_tiff(bytes([255, 170, 85, 0]), 4, 1, 8, photometric=0),
    "16-bit pgm": b"P5 4 1 65535 " + (65535 * RAMP).round().astype(">u2").tobytes(),
    "10-bit pgm": b"P5 4 1 1023 " + (1023 * RAMP).round().astype(">u2").tobytes(),
}


@pytest.mark.parametrize("form", DEEP_RAMPS)
def test_deep_grey_runs_from_black_to_white(form):
    assert np.allclose(pixels_of(DEEP_RAMPS[form], "ramp"), RAMP, atol=1e-4)
    assert not loses_depth(DEEP_RAMPS[form])


def test_deep_colour_is_known_to_be_cut():
    deep = (PIXELS.astype(np.uint16) * 257).astype(">u2").tobytes()
    others = [b"P6 20 12 65535 " + deep, plain_tiff(deep, 20, 12, 16, photometric=2, channels=3)]
    assert all(map(loses_depth, others)) and not loses_depth(saved(PIXELS, "PPM"))
    assert [form for form, save in SAME_PIXELS.items() if loses_depth(save(PIXELS))] == ["png 16-bit"]


def test_floats_are_never_rounded():
    floats = random.random((3, 9, 9), np.float32)
    assert np.array_equal(pixels_of(npy(floats), "floats"), floats)


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert torch.equal(pixels_of(saved(np.rot90(PIXELS), exif=exif), "turned"), EXPECTED)


def test_cmyk_is_converted():
    assert torch.equal(pixels_of(saved(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"), "cmyk"), EXPECTED)


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


REFUSED = {
    "not a PNG": b"",
    "cannot be read": saved(PIXELS)[:200],
    "not a readable .npy": npy(PIXELS)[:200],
    "readable .npy": npy_header((3, 10**6, 10**6)),
    ".npy array": npy(np.array([{}], object)),
    "NaN": npy(np.full((3, 8, 8), np.nan)),
    "must lie in": npy(PIXELS.astype(np.float32)),
    "undo any normalisation": npy(PIXELS / 127.5 - 1),
    "holds 2 images": npy(np.stack([PIXELS, PIXELS])),
    "has the shape": npy(np.zeros(5)),
    "partly transparent": saved(np.dstack([PIXELS, GREY])),
    "floating-point colour": plain_tiff(bytes(12), 1, 1, 32, photometric=2, channels=3, sample_format=3),
    "several frames": saved(PIXELS, "TIFF", save_all=True, append_images=[Image.fromarray(GREY)]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_image_is_refused_with_its_cause(cause):
    with pytest.raises(InvalidInput, match=cause):
        pixels_of(REFUSED[cause], "suspect")


@pytest.mark.parametrize("side", [6000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    with pytest.raises(TooLarge, match="pixels"):
        pixels_of(png_chunks(header, zlib.compress(b"")), "bomb")


def test_too_many_bytes_are_refused():
    with pytest.raises(TooLarge, match="MiB"):
        pixels_of(bytes(limits.IMAGE_BYTES + 1), "huge")


@given(st.sampled_from(sorted(SAME_PIXELS)), st.integers(0, 150), st.binary(min_size=1, max_size=4))
def test_a_damaged_file_gives_pixels_or_a_refusal(form, place, patch):
    data = SAME_PIXELS[form](PIXELS)
    try:
        pixels = pixels_of(data[:place] + patch + data[place + len(patch) :], "damaged")
    except TaggantError as error:
        assert "damaged" in str(error)
    else:
        assert len(pixels) == 3 and 0 <= pixels.min() <= pixels.max() <= 1


@pytest.mark.parametrize("label", ["1", " 1 ", "#1", "1.0", "Stop Sign", "STOP_SIGN", "halt"])
def test_a_label_is_an_index_or_a_name(label):
    assert Labels(["cat", "stop sign, halt", "dog"]).index(label) == 1


def test_digits_as_class_names_are_not_read_as_indices():
    labels = Labels(["7", "0", "1"])
    assert [labels.index(label) for label in ("0", "1", "07", "#0")] == [1, 2, 0, 0]
    with pytest.raises(InvalidInput, match="an index is #2"):
        labels.index("2")


@pytest.mark.parametrize(
    ("label", "cause"), [("crane", "#0 or #1"), ("hors", "'horse'"), ("3", "0 to 2"), ("", "no class")]
)
def test_a_doubtful_label_is_refused(label, cause):
    with pytest.raises(InvalidInput, match=cause):
        Labels(["crane", "crane", "horse"]).index(label)
