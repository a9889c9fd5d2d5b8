"""Labelled images: a folder per class, a folder with a CSV, a zip of either, or an .npz."""

import math
import os
import random
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import torch
from torch import Tensor

from taggant import limits
from taggant.errors import InvalidInput, TooLarge, blaming_input
from taggant.options import Framing

from .archives import LABELS_FILE, files_in_folder, labels_in, members_of, open_archive, read_member
from .framing import WHOLE, framed
from .images import decode_image, is_picture, pixels_from_array
from .labels import Labels, imagenet_classes, is_wordnet_id, whole_number

# These must be readable. Any other file counts if its content is an image.
IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".npy"),
    *(".heic", ".heif", ".jxl", ".jp2", ".dcm", ".dng", ".exr"),
}
TRAINING_SPLIT = re.compile(r"(^|[^a-z])train(ing|set)?($|[^a-z])", re.IGNORECASE)
OTHER_SPLIT = re.compile(r"(^|[^a-z])(val|valid|validation|test|testing|dev|eval)(set)?($|[^a-z])", re.IGNORECASE)
PIXELS_AT_ONCE = 2**22
Files = dict[PurePosixPath, Callable[[], bytes]]


@dataclass(frozen=True)
class Samples:
    # uint8, shaped (N, 3, H, W).
    images: Tensor
    # As the files give them. An .npz gives indices, which are written "#3".
    labels: list[str]
    # Only an .npz states the classes' order.
    stated_classes: list[str] | None = None
    # Every label in the source, read or not.
    all_labels: frozenset[str] = frozenset()

    def class_names(self, count: int | None = None) -> list[str]:
        """The best that the samples can say of a model with `count` classes, or of one trained on them."""
        if self.stated_classes:
            return self.stated_classes
        if count == 1000 > len(self.all_labels) and all(map(is_wordnet_id, self.all_labels)):
            return list(imagenet_classes().values())
        numbers = {whole_number(label.removeprefix("#")) for label in self.all_labels}
        if None not in numbers:
            used = sorted(number for number in numbers if number is not None)
            if count is None or used[-1] < count:
                return [str(index) for index in range(count or used[-1] + 1)]
            names = [str(number) for number in used]
        else:
            # The order in which torchvision's ImageFolder numbers them.
            names = sorted(self.all_labels)
        if count not in (None, len(names)):
            raise InvalidInput(
                f"the samples name {len(names)} classes and the model has {count}; give its class names in order"
            )
        return names

    def class_orders(self, count: int) -> list[list[str]]:
        """Training code puts 10 after 9, or before 2, and the files do not say which."""
        names = self.class_names(count)
        if self.stated_classes or not self.all_labels <= set(names):
            return [names]
        natural = sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        return [names, *(order for order in (sorted(names), natural) if order != names)]

    def indices(self, class_names: Sequence[str]) -> Tensor:
        known = Labels(class_names)
        index_of = {label: known.index(label) for label in set(self.labels)}
        return torch.tensor([index_of[label] for label in self.labels])


def read_samples(
    path: Path, size: Sequence[int] | None = None, most: int | None = None, framing: Framing = WHOLE
) -> Samples:
    """Up to `most` images at (height, width). Without a size, all must have the same, and one that a model may take."""
    if not path.exists():
        raise InvalidInput(f"there are no samples at {path}")
    with _files_in(path) as files:
        if PurePosixPath("images.npy") in files and path.is_file():
            return _from_npz(path, size, most, framing)
        labelled = _labelled(files)
        # Folders list one class after another, and callers take the first so many.
        random.Random(0).shuffle(labelled)
        chosen, images = labelled[:most], torch.empty(0)
        for position, (name, _) in enumerate(chosen):
            with blaming_input(f"{name} cannot be read"):
                image = decode_image(files[name](), str(name))[None]
            if position == 0:
                images = _room_for(len(chosen), size, image.shape[2:])
            if size is None and image.shape[1:] != images.shape[1:]:
                raise InvalidInput(f"the samples differ in size ({name}), so give the model's input size")
            images[position] = _as_bytes(image, size, framing)
    labels = [label for _, label in labelled]
    return Samples(images, labels[:most], None, frozenset(labels))


def _room_for(count: int, size: Sequence[int] | None, own_size: Sequence[int]) -> Tensor:
    """One block for all: small pieces kept between large passing ones would pin the memory of both."""
    if size is None and not limits.SMALLEST_SIDE <= min(own_size) <= max(own_size) <= limits.LARGEST_SIDE:
        raise InvalidInput(f"the samples are {own_size[0]} x {own_size[1]}; give the model's input size")
    height, width = size or own_size
    if 3 * count * height * width > limits.EXPANDED_BYTES:
        raise TooLarge(f"{count:,} samples of {height} x {width} pass {limits.EXPANDED_BYTES // limits.MIB} MiB")
    return torch.empty(count, 3, height, width, dtype=torch.uint8)


def _as_bytes(images: Tensor, size: Sequence[int] | None, framing: Framing) -> Tensor:
    """Images of the model's size are taken to be framed already."""
    is_framed = size is None or list(images.shape[2:]) == list(size)
    return (framed(images, size or images.shape[2:], WHOLE if is_framed else framing) * 255).round().byte()


@contextmanager
def _files_in(path: Path) -> Iterator[Files]:
    if path.is_dir():
        yield {name: file.read_bytes for name, file in files_in_folder(path).items()}
        return
    with open_archive(path, "the samples are not a folder, a zip or an .npz") as archive:
        yield {name: partial(read_member, archive, place) for name, place in members_of(archive).items()}


def _labelled(files: Files) -> list[tuple[PurePosixPath, str]]:
    images = [name for name in files if name.suffix.lower() in IMAGE_SUFFIXES or _is_picture(name, files)]
    if not images:
        raise InvalidInput("the samples hold no images")
    depth = max(len(name.parts) for name in images)
    in_classes = [(name, name.parent.name) for name in images if len(name.parts) == depth > 1]
    has_class_folders = len({label for _, label in in_classes}) > 1
    tables = [name for name in files if name.suffix.lower() == ".csv"]
    named = [name for name in tables if name.name.lower() == LABELS_FILE]
    if len(named) > 1:
        raise InvalidInput(f"the samples hold {named[0]} and {named[1]}; give one set, with one {LABELS_FILE}")
    if named or (len(tables) == 1 and not has_class_folders):
        table = (named or tables)[0]
        return _from_table(table, files[table](), images)
    _refuse_splits(_first_folders(images), are_sets=depth > len(_common_folder(images).parts) + 2)
    if not has_class_folders:
        raise InvalidInput("the samples need a folder for each class, or a labels.csv with 'file' and 'label'")
    # Pictures beside the class folders are strays. Any others would be dropped in silence.
    if left := [name for name in images if len(name.parts) < depth and name.parent not in in_classes[0][0].parents]:
        raise InvalidInput(f"{left[0]} and {in_classes[0][0]} lie at different depths; use one folder for each class")
    return in_classes


def _is_picture(name: PurePosixPath, files: Files) -> bool:
    with blaming_input(f"{name} cannot be read"):
        return is_picture(files[name]())


def _common_folder(names: Iterable[PurePosixPath]) -> PurePosixPath:
    return PurePosixPath(os.path.commonpath({str(name.parent) for name in names}))


def _first_folders(names: Collection[PurePosixPath]) -> set[str]:
    """Where their paths part."""
    depth = len(_common_folder(names).parts)
    return {name.parts[depth] for name in names if len(name.parts) > depth + 1}


def _refuse_splits(names: set[str], are_sets: bool) -> None:
    """Training images would understate what marking costs. Unless these are sets, one may be a class of trains."""
    if len(names) > 1 and any(map(TRAINING_SPLIT.search, names)) and (are_sets or any(map(OTHER_SPLIT.search, names))):
        raise InvalidInput(
            f"the samples hold the splits {', '.join(sorted(names)[:5])}; give one that the model was not trained on"
        )


def _from_table(table: PurePosixPath, data: bytes, images: list[PurePosixPath]) -> list[tuple[PurePosixPath, str]]:
    labelled, splits = labels_in(table, data, images)
    _refuse_splits(splits, are_sets=True)
    _refuse_splits(_first_folders(labelled), are_sets=False)
    # Spreadsheets change the case of a word. The first spelling stands for the others.
    first = {label.casefold(): label for label in reversed(labelled.values())}
    return [(name, first[label.casefold()]) for name, label in sorted(labelled.items())]


def _from_npz(path: Path, size: Sequence[int] | None, most: int | None, framing: Framing) -> Samples:
    with blaming_input("the .npz cannot be read"), np.load(path, allow_pickle=False) as arrays:
        if "labels" not in arrays:
            raise InvalidInput("the .npz has no array called 'labels'")
        labels = arrays["labels"].reshape(-1)
        classes = [str(name) for name in arrays["classes"]] if "classes" in arrays else None
        order = np.random.default_rng(0).permutation(len(labels))[:most]
        with arrays.zip.open("images.npy") as file:
            images = _rows_of(file, len(labels), order, size, framing)
    written = [str(label) if labels.dtype.kind == "U" else f"#{label}" for label in labels.tolist()]
    return Samples(images, [written[index] for index in order], classes, frozenset(written))


def _rows_of(file: IO[bytes], count: int, order: np.ndarray, size: Sequence[int] | None, framing: Framing) -> Tensor:
    """The array is refused by its header if it can be, and only a few of its images are ever floats at once."""
    name, npy = "the .npz's images", np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape = read_header(file)[0]
    if len(shape) < 3 or shape[0] != count:
        raise InvalidInput(f"the .npz has {count} labels for images of the shape {shape}")
    own_size = pixels_from_array(np.broadcast_to(np.uint8(0), (1, *shape[1:])), name).shape[2:]
    images = _room_for(len(order), size, own_size)
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    # Whether 16 bits are in use is a fact about the whole array, not about a dark image in it.
    full = 65535 if array.dtype.kind == "u" and array.itemsize == 2 and array.max() > 255 else None
    step = max(1, PIXELS_AT_ONCE // math.prod(own_size))
    for start in range(0, len(order), step):
        part = array[order[start : start + step]]
        images[start : start + step] = _as_bytes(
            pixels_from_array(part / np.float32(full) if full else part, name), size, framing
        )
    return images
