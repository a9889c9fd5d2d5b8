"""The few usual ways in which a deployment turns a file into a model's input. A trace tries each, and pays for it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from taggant.errors import InvalidInput
from taggant.options import ClassifierSpec, Resizing
from taggant.tracing.copies import as_pixels

from .images import decode_with_orientation, resized
from .networks import own_crop

RESIZED = "resized whole"
# What most training scripts keep of a side.
USUAL_CROP = 0.875
# No deployment crops a strip, and resizing one by its short side would take any amount of memory.
LONGEST_ASPECT = 4
# A frame is cut off unscaled only if it is at most this much larger than the model's input.
WIDEST_FRAME = 2
# How far a flat border may stray from its colour, as in a JPEG.
BORDER_TOLERANCE = 3.5 / 255

# From the upright image back to the stored one, for each EXIF orientation.
_AS_STORED: dict[object, Callable[[Tensor], Tensor]] = {
    2: lambda image: image.flip(2),
    3: lambda image: image.flip(1, 2),
    4: lambda image: image.flip(1),
    5: lambda image: image.mT,
    6: lambda image: image.rot90(1, (1, 2)),
    7: lambda image: image.mT.flip(1, 2),
    8: lambda image: image.rot90(-1, (1, 2)),
}


def readings_of(spec: ClassifierSpec, data: bytes, name: str, box: Sequence[int] | None = None) -> dict[str, Tensor]:
    """The model's input under each reading that gives other pixels, by its name. The usual one comes first.

    `box` is the left, top, right and bottom of the part that the model saw, in the upright image.
    """
    image, orientation = decode_with_orientation(data, name)
    if box:
        left, top, right, bottom = box
        if right > image.shape[2] or bottom > image.shape[1]:
            raise InvalidInput(f"the box leaves {name}, which is {image.shape[2]} wide and {image.shape[1]} high")
        image = image[:, top:bottom, left:right]
    turns = {"": image}
    if isinstance(orientation, int) and orientation in _AS_STORED:
        turns[", with its rotation tag ignored"] = _AS_STORED[orientation](image)
    usual = "within the box" if box else "as given" if image.shape[1:] == spec.size else RESIZED
    found: dict[str, Tensor] = {}
    for turn, turned in turns.items():
        framings = {usual: _whole(turned, spec)} | {title: frame(turned, spec) for title, frame in FRAMINGS.items()}
        for title, pixels in framings.items():
            if pixels is not None and not any(torch.equal(pixels, other) for other in found.values()):
                found[title + turn] = pixels
    return found


def _whole(image: Tensor, spec: ClassifierSpec) -> Tensor:
    return resized(image[None], spec.size, spec.resizing)[0]


def _as_its_library_crops(image: Tensor, spec: ClassifierSpec) -> Tensor | None:
    if (known := own_crop(spec.kind, spec.architecture)) is None:
        return None
    return _cropped(
        image, spec, known[0], Resizing(mode="bicubic" if known[1] == "bicubic" else "bilinear", antialias=True)
    )


def _cropping(share: float) -> Callable[[Tensor, ClassifierSpec], Tensor | None]:
    return lambda image, spec: None if image.shape[1:] == spec.size else _cropped(image, spec, share, spec.resizing)


def _cropped(image: Tensor, spec: ClassifierSpec, share: float, resizing: Resizing) -> Tensor | None:
    """Resized by its tighter side and then cut, with the rounding of timm and torchvision."""
    scales = [
        math.floor(wanted / min(1, share) + 1e-6) / side
        for wanted, side in zip(spec.size, image.shape[1:], strict=True)
    ]
    if max(scales) > LONGEST_ASPECT * min(scales):
        return None
    sides = [math.floor(side * max(scales) + 1e-6) for side in image.shape[1:]]
    return _centre(resized(image[None], sides, resizing)[0], spec)


def _unscaled(image: Tensor, spec: ClassifierSpec) -> Tensor | None:
    fits = all(wanted <= side <= WIDEST_FRAME * wanted for wanted, side in zip(spec.size, image.shape[1:], strict=True))
    return as_pixels(_centre(image, spec)) if fits else None


def _centre(image: Tensor, spec: ClassifierSpec) -> Tensor:
    top, left = (round((side - wanted) / 2) for wanted, side in zip(spec.size, image.shape[1:], strict=True))
    return image[:, top : top + spec.size[0], left : left + spec.size[1]].contiguous()


def _trimmed(image: Tensor, spec: ClassifierSpec) -> Tensor | None:
    if image.shape[1:] == spec.size:
        return None
    for along, across in ((1, 2), (2, 1)):
        lowest, highest = as_pixels(image.amin(across)), as_pixels(image.amax(across))
        # Each end may have its own colour, as under a title bar.
        colours = ((lowest[:, end, None] + highest[:, end, None]) / 2 for end in (0, -1))
        first, last = (
            (torch.maximum(highest - colour, colour - lowest).amax(0) > BORDER_TOLERANCE).nonzero()
            for colour in colours
        )
        if not len(first) or not len(last) or first[0] > last[-1]:
            return None
        image = image.narrow(along, int(first[0]), int(last[-1] - first[0]) + 1)
    return _whole(image, spec)


FRAMINGS: dict[str, Callable[[Tensor, ClassifierSpec], Tensor | None]] = {
    "with its flat border trimmed": _trimmed,
    "resized and centre-cropped as the model's library does": _as_its_library_crops,
    "resized and centre-cropped to seven eighths": _cropping(USUAL_CROP),
    "resized by its shorter side and centre-cropped": _cropping(1),
    "centre-cropped without resizing": _unscaled,
}
