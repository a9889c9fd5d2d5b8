"""Images of any size as a model's input."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from taggant.options import Framing, Resizing
from taggant.tracing.copies import as_pixels

# For new models. A registered one keeps its own.
RESIZING = Resizing(mode="bilinear", antialias=True)
WHOLE = Framing(resize=None, resizing=RESIZING)
# A longer strip is cut to this first, or resizing it by its shorter side would take any amount of memory.
LONGEST_ASPECT = 4


def resized(images: Tensor, size: Sequence[int], resizing: Resizing = RESIZING) -> Tensor:
    """A batch as floats at (height, width), unchanged if it is that size already."""
    if list(images.shape[2:]) == list(size):
        return as_pixels(images).contiguous()
    # Pillow's nearest, which torch calls by another name.
    options = {"mode": "nearest-exact"} if resizing.mode == "nearest" else dict(resizing)
    # A channel at a time, since a large image is four times as large as floats.
    channels = (as_pixels(channel.contiguous()) for channel in images.split(1, 1))
    return torch.cat([functional.interpolate(each, tuple(size), **options) for each in channels], 1).clamp(0, 1)


def framed(images: Tensor, size: Sequence[int], framing: Framing) -> Tensor:
    """A batch as floats at (height, width), with the rounding of torchvision, timm and transformers."""
    sides: Sequence[int] = framing.resize or size
    if len(sides) == 1:
        times = min(side / wanted for wanted, side in zip(size, images.shape[2:], strict=True))
        longest = (math.ceil(LONGEST_ASPECT * times * wanted) for wanted in size)
        images = centre(images, list(map(min, images.shape[2:], longest)))
        sides = [math.floor(side * sides[0] / (times * min(size)) + 1e-6) for side in images.shape[2:]]
    return centre(resized(images, sides, framing.resizing), size, framing.crop_rounds_down).contiguous()


def centre(images: Tensor, size: Sequence[int], rounds_down: bool = False) -> Tensor:
    top, left = _corner(images.shape[2:], size, rounds_down)
    return images[:, :, top : top + size[0], left : left + size[1]]


def uncropped(images: Tensor, framing: Framing) -> Tensor:
    """With their edges drawn out, so that `framed` gives these very pixels."""
    size = images.shape[2:]
    sides: Sequence[int] = framing.resize or size
    if len(sides) == 1:
        sides = [math.ceil(side * sides[0] / min(size) - 1e-6) for side in size]
    top, left = _corner(sides, size, framing.crop_rounds_down)
    return functional.pad(images, (left, sides[1] - size[1] - left, top, sides[0] - size[0] - top), "replicate")


def _corner(sides: Sequence[int], size: Sequence[int], rounds_down: bool) -> list[int]:
    halves = ((side - wanted) / 2 for wanted, side in zip(size, sides, strict=True))
    return [math.floor(half) if rounds_down else round(half) for half in halves]


def shorter_side_for(size: Sequence[int], kept_share: float) -> tuple[int]:
    return (math.floor(min(size) / min(1, kept_share) + 1e-6),)
