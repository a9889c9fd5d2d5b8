"""An image file's bytes as float RGB pixels."""

import base64
import io
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from taggant import limits
from taggant.errors import InvalidInput, TooLarge, blaming_input

FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "PPM", "AVIF", "GIF")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What arithmetic in single precision may leave outside [0, 1].
ROUNDING_SLACK = 1e-4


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


def is_picture(data: bytes) -> bool:
    with suppress(Image.UnidentifiedImageError), warnings.catch_warnings(action="ignore"):
        return bool(Image.open(io.BytesIO(data), formats=FORMATS))
    return False


def loses_depth(data: bytes) -> bool:
    """Whether a readable file has more than the 8 bits of colour that Pillow reads."""
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        return False
    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    layout: Any = image.tile[0].args if image.tile else ""
    is_deep = ";16" in str(layout) or (image.format == "PPM" and not isinstance(layout, str) and layout[-1] > 255)
    return image.mode in ("RGB", "RGBA") and image.format != "BMP" and is_deep


def _picture(data: bytes, name: str) -> tuple[np.ndarray, object]:
    with blaming_input(f"{name} cannot be read"), warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        except Image.UnidentifiedImageError:
            if data.startswith(TIFF_STARTS):
                raise InvalidInput(
                    f"{name} is a damaged TIFF, or one of floating-point colour; save its pixels as .npy or PNG"
                ) from None
            raise InvalidInput(f"{name} is not a PNG, JPEG, WebP, AVIF, GIF, BMP, TIFF, PPM or .npy image") from None
        except Image.DecompressionBombError:
            image = None
        if image is None or image.width * image.height > limits.IMAGE_PIXELS:
            raise TooLarge(f"{name} has more than {limits.IMAGE_PIXELS:,} pixels")
        # A camera's MPO file is an ordinary JPEG with a preview behind it.
        if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
            raise InvalidInput(f"{name} holds several frames; give each as a file of its own")
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        ImageOps.exif_transpose(image, in_place=True)
        return _deep_grey(image, name) if image.mode[0] in "IF" else _array_of(image, name), orientation


def _deep_grey(image: Image.Image, name: str) -> np.ndarray:
    """Past 8 bits, Pillow gives the stored numbers and leaves their meaning to us."""
    tags, values = getattr(image, "tag_v2", {}), np.array(image)
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        values = values.astype(np.float32) / (2 ** tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1)
    if tags.get(ExifTags.Base.PhotometricInterpretation) != 0:
        return values
    if values.dtype.kind != "f":
        raise InvalidInput(f"{name} has white at zero and does not say where black is; save it as PNG")
    return 1 - values


def _array_of(image: Image.Image, name: str) -> np.ndarray:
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
