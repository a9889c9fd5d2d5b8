"""A case's probes as a zip of PNGs, and the sheets of answers that come back."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import IO

import torch
from torch import Tensor

from taggant.errors import InvalidInput
from taggant.options import ClassifierSpec
from taggant.progress import Progress, no_progress
from taggant.tracing import Clue, Recipe
from taggant.tracing.copies import as_pixels, batches

from .archives import CSV_COLUMNS
from .framing import centre
from .images import decode_image, png_of
from .labels import Labels
from .tables import read_table

COLUMNS = {
    "file": (*CSV_COLUMNS["file"], "probe"),
    "label": ("label", "answer", "prediction", "predicted", "predicted label", "class", "class name", "class id"),
}
# A file's name and its bytes.
Sheet = tuple[str, bytes]


@dataclass(frozen=True)
class Answers:
    # By each probe's name.
    labels: dict[str, int]
    # Whether a later sheet changed what an earlier one said.
    is_corrected: bool


def pack_probes(probes: Tensor, prefix: str, into: IO[bytes]) -> None:
    """The prefix keeps one case's answers from being taken for another's."""
    with zipfile.ZipFile(into, "w") as archive:
        for number, probe in enumerate(probes, 1):
            archive.writestr(zipfile.ZipInfo(f"{prefix}-{number:05}.png"), png_of(as_pixels(probe)))


def answers_in(sheets: Sequence[Sheet], probes: zipfile.ZipFile, class_names: Sequence[str]) -> Answers:
    """A later sheet prevails."""
    names, known = {_stem(name): name for name in probes.namelist()}, Labels(class_names)
    labels, is_corrected = dict[str, int](), False
    for sheet in sheets:
        said = _said_in(*sheet, names, known)
        is_corrected |= any(labels.get(name, label) != label for name, label in said.items())
        labels |= said
    return Answers(labels, is_corrected)


def _said_in(sheet: str, data: bytes, names: dict[str, str], known: Labels) -> dict[str, int]:
    said: dict[str, int] = {}
    for line, (file, label) in read_table(data, sheet, COLUMNS, ["label"]).rows:
        if (name := names.get(_stem(file))) is None:
            raise InvalidInput(f"{sheet}, line {line}: {file} is not among the probes of this case")
        if not label:
            continue
        try:
            index = known.index(label)
        except InvalidInput as error:
            raise InvalidInput(f"{sheet}, line {line}: leave the cell empty if there was no answer; {error}") from None
        if said.setdefault(name, index) != index:
            raise InvalidInput(f"{sheet}, line {line}: {file} already has the label {known.names[said[name]]}")
    if not said:
        raise InvalidInput(f"{sheet} gives no label")
    return said


def _stem(file: str) -> str:
    """Whichever folder it was in, on whichever system."""
    return PureWindowsPath(file).stem.casefold()


def clue_in_answers(
    recipe: Recipe, spec: ClassifierSpec, probes: zipfile.ZipFile, answers: Answers, progress: Progress = no_progress
) -> Clue:
    names = sorted(answers.labels)
    at_once = len(batches(torch.empty(1, 3, *spec.size).expand(len(names), -1, -1, -1))[0])

    def decoded() -> Iterator[Tensor]:
        for start in range(0, len(names), at_once):
            images = torch.stack([decode_image(probes.read(name), name) for name in names[start : start + at_once]])
            yield as_pixels(centre(images, spec.size, spec.crop_rounds_down)).contiguous()
            progress(start / len(names))

    return recipe.read_probes(decoded()).clue_in(torch.tensor([answers.labels[name] for name in names]))
