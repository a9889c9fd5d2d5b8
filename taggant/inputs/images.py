"""An image file's bytes as float RGB pixels."""

import base64
import io
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor
from torch.nn import functional

from taggant import limits
from taggant.errors import InvalidInput, TooLarge, blaming_input
from taggant.options import Resizing
from taggant.tracing.copies import as_pixels

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "PPM")
# What arithmetic in single precision may leave outside [0, 1].
ROUNDING_SLACK = 1e-4
# For new models. A registered one keeps its own.
RESIZING = Resizing(mode="bilinear", antialias=True)


def decode_image(data: bytes, name: str) -> Tensor:
    """Shaped (3, H, W), as uint8 or as floats in [0, 1]. The content decides the format; `name` is for messages."""
    return decode_with_orientation(data, name)[0]


def decode_with_orientation(data: bytes, name: str) -> tuple[Tensor, object]:
    """Also gives the EXIF orientation that was applied."""
    if len(data) > limits.IMAGE_BYTES:
        raise TooLarge(f"{name} is larger than {limits.IMAGE_BYTES // limits.MIB} MiB")
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        with blaming_input(f"{name} is not a readable .npy array"):
            array = np.load(io.BytesIO(data), allow_pickle=False)
        if array.ndim == 4 and len(array) != 1:
            raise InvalidInput(f"{name} holds {len(array)} images; give each as a file of its own")
        array, orientation = array[0] if array.ndim == 4 else array, None
    else:
        array, orientation = _picture(data, name)
    return pixels_from_array(array[None], name)[0], orientation


def pixels_from_array(array: np.ndarray, name: str) -> Tensor:
    """A batch in any usual layout as (N, 3, H, W): uint8 if it came so, and floats in [0, 1] if not."""
    if array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[3] in (1, 3):
        array = array.transpose(0, 3, 1, 2)
    if array.ndim != 4 or array.shape[1] not in (1, 3) or not array.size:
        raise InvalidInput(f"{name} has the shape {array.shape[1:]}; an image is (H, W), (H, W, 3) or (3, H, W)")
    if array.shape[2] * array.shape[3] > limits.IMAGE_PIXELS:
        raise TooLarge(f"{name} has more than {limits.IMAGE_PIXELS:,} pixels")

    if array.dtype.kind == "f":
        if not np.isfinite(array).all():
            raise InvalidInput(f"{name} holds NaN or infinite values")
        if array.min() < -ROUNDING_SLACK or array.max() > 1 + ROUNDING_SLACK:
            raise InvalidInput(
                f"{name} holds floats from {array.min():.3g} to {array.max():.3g}, and they must lie in [0, 1]: "
                "undo any normalisation, or divide by 255"
            )
        array = array.astype(np.float32).clip(0, 1)
    elif array.dtype.kind == "u" and array.dtype.itemsize == 2 and array.max() > 255:
        array = array.astype(np.float32) / 65535
    elif array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= 255:
        array = array.astype(np.uint8)
    else:
        raise InvalidInput(f"{name} holds {array.dtype} values that are neither 0 to 255 nor floats in [0, 1]")
    return torch.from_numpy(array).expand(-1, 3, -1, -1)


def resized(images: Tensor, size: Sequence[int], resizing: Resizing = RESIZING) -> Tensor:
    """A batch as floats at (height, width), unchanged if it is that size already."""
    if list(images.shape[2:]) == list(size):
        return as_pixels(images).contiguous()
    # A channel at a time, since a large image is four times as large as floats.
    channels = (as_pixels(channel.contiguous()) for channel in images.split(1, 1))
    return torch.cat([functional.interpolate(each, tuple(size), **dict(resizing)) for each in channels], 1).clamp(0, 1)


def _picture(data: bytes, name: str) -> tuple[np.ndarray, object]:
    with blaming_input(f"{name} cannot be read"), warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        except Image.UnidentifiedImageError:
            raise InvalidInput(f"{name} is not a PNG, JPEG, WebP, BMP, TIFF or .npy image") from None
        except Image.DecompressionBombError:
            image = None
        if image is None or image.width * image.height > limits.IMAGE_PIXELS:
            raise TooLarge(f"{name} has more than {limits.IMAGE_PIXELS:,} pixels")
        # A camera's MPO file is an ordinary JPEG with a preview behind it.
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise InvalidInput(f"{name} holds several frames; give each as a file of its own")
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        ImageOps.exif_transpose(image, in_place=True)
        return _array_of(image, name), orientation


def _array_of(image: Image.Image, name: str) -> np.ndarray:
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.float32) / 65535
    if image.mode in ("F", "I"):
        return np.array(image)
    if image.has_transparency_data and image.convert("RGBA").getchannel("A").getextrema()[0] != 255:
        raise InvalidInput(f"{name} is partly transparent, so what a model saw of it is unknown; flatten it")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def to_bytes(image: Tensor) -> np.ndarray:
    """Float (3, H, W) as uint8 (H, W, 3)."""
    return (image.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy()


def png_of(image: Tensor) -> bytes:
    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(file, "PNG")
    return file.getvalue()


def data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
