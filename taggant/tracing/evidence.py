"""Suspect images, and what the investigator says of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from taggant.errors import InvalidInput

from .copies import PIXELS_PER_BATCH


@dataclass(frozen=True)
class Reading:
    """One way in which the fooled model may have been given a file."""

    name: str
    image: Tensor
    original: Tensor | None = None


@dataclass(frozen=True)
class Exhibit:
    """One suspect image: float RGB pixels in [0, 1], shaped (3, H, W)."""

    image: Tensor
    true_label: int | None = None
    attacked_label: int | None = None
    original: Tensor | None = None
    # The buyer in whose deployment it was found, as a position on the keyring.
    found_at: int | None = None
    other_readings: tuple[Reading, ...] = ()

    @property
    def readings(self) -> tuple[Reading, ...]:
        """The usual one comes first."""
        return Reading("", self.image, self.original), *self.other_readings


def in_batches(exhibits: Sequence[Exhibit]) -> Iterator[list[tuple[int, Exhibit]]]:
    """With their positions. A long sequence may decode each exhibit only when it is asked for."""
    batch, pixels = [], 0
    for position, exhibit in enumerate(exhibits):
        batch.append((position, exhibit))
        pixels += exhibit.image.numel() // 3 * len(exhibit.readings)
        if pixels >= PIXELS_PER_BATCH["cpu"]:
            yield batch
            batch, pixels = [], 0
    if batch:
        yield batch


def check_exhibit(exhibit: Exhibit, number: int, classes: int, size: Sequence[int], buyers: int) -> None:
    shape = (3, *size)
    if exhibit.true_label is not None and exhibit.attacked_label == exhibit.true_label:
        raise InvalidInput(f"image {number}: the attacked label is the same as the true label")
    if not all(0 <= (label or 0) < classes for label in (exhibit.true_label, exhibit.attacked_label)):
        raise InvalidInput(f"image {number}: labels run from 0 to {classes - 1}")
    if not 0 <= (exhibit.found_at or 0) < buyers:
        raise InvalidInput(f"image {number}: found_at must be a position on the keyring")
    for pixels in (each for reading in exhibit.readings for each in (reading.image, reading.original)):
        if pixels is not None and pixels.shape != shape:
            raise InvalidInput(f"image {number}: pixels must be shaped {shape}")
        if pixels is not None and not (pixels.is_floating_point() and 0 <= pixels.min() <= pixels.max() <= 1):
            raise InvalidInput(f"image {number}: pixels must be floats in [0, 1]")
