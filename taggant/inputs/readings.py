"""The few usual ways in which a deployment turns a file into a model's input. A trace tries each, and pays for it."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from taggant.errors import InvalidInput
from taggant.options import ClassifierSpec, Framing
from taggant.tracing.copies import as_pixels

from .framing import centre, framed, resized, shorter_side_for
from .images import decode_with_orientation
from .networks import own_crop

RESIZED = "resized whole"
PREPROCESSED = "resized and centre-cropped as the model's own preprocessing does"
# What most training scripts keep of a side.
USUAL_CROP = 0.875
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
    usual = "within the box" if box else "as given" if image.shape[1:] == spec.size else None
    first = {usual: _whole} if usual else {PREPROCESSED: _as_its_own} if spec.resize else {RESIZED: _whole}
    found: dict[str, Tensor] = {}
    for turn, turned in turns.items():
        for title, frame in (first | FRAMINGS).items():
            pixels = frame(turned, spec)
            if pixels is not None and not any(torch.equal(pixels, other) for other in found.values()):
                found[title + turn] = pixels
    return found


def _whole(image: Tensor, spec: ClassifierSpec) -> Tensor:
    return resized(image[None], spec.size, spec.resizing)[0]


def _as_its_own(image: Tensor, spec: ClassifierSpec) -> Tensor | None:
    """If the model's preprocessing was not stated, that of its architecture's pretrained weights."""
    if spec.resize:
        return framed(image[None], spec.size, spec.framing)[0]
    if (known := own_crop(spec.kind, spec.architecture)) is None:
        return None
    resizing = spec.resizing.model_copy(update={"mode": known[1]})
    return framed(image[None], spec.size, Framing(resize=shorter_side_for(spec.size, known[0]), resizing=resizing))[0]


def _cropping(share: float) -> Callable[[Tensor, ClassifierSpec], Tensor | None]:
    def crop(image: Tensor, spec: ClassifierSpec) -> Tensor | None:
        framing = Framing(resize=shorter_side_for(spec.size, share), resizing=spec.resizing)
        return None if image.shape[1:] == spec.size else framed(image[None], spec.size, framing)[0]

    return crop


def _unscaled(image: Tensor, spec: ClassifierSpec) -> Tensor | None:
    fits = all(wanted <= side <= WIDEST_FRAME * wanted for wanted, side in zip(spec.size, image.shape[1:], strict=True))
    return as_pixels(centre(image[None], spec.size)[0].contiguous()) if fits else None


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
    PREPROCESSED: _as_its_own,
    RESIZED: lambda image, spec: None if image.shape[1:] == spec.size else _whole(image, spec),
    "resized and centre-cropped to seven eighths": _cropping(USUAL_CROP),
    "resized by its shorter side and centre-cropped": _cropping(1),
    "centre-cropped without resizing": _unscaled,
}
