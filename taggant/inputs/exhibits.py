"""The files of a case as exhibits, decoded when they are needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from taggant import limits
from taggant.errors import InvalidInput, TooLarge
from taggant.options import ClassifierSpec
from taggant.tracing import Exhibit, Reading

from .images import loses_depth
from .readings import readings_of

# Exhibits past this are decoded again each time.
KEPT_BYTES = 160 * limits.MIB


@dataclass(frozen=True)
class ExhibitFile:
    number: int
    name: str
    read: Callable[[], bytes]
    read_original: Callable[[], bytes] | None = None
    true_label: int | None = None
    attacked_label: int | None = None
    found_at: int | None = None
    box: Sequence[int] | None = None

    def decoded(self, spec: ClassifierSpec, data: bytes | None = None) -> tuple[Exhibit, list[str]]:
        """Also gives the names of its readings. `data` is the file, if it has been read."""
        images = readings_of(spec, data or self.read(), self.name, self.box)
        originals = (
            readings_of(spec, self.read_original(), f"the original of {self.name}") if self.read_original else {}
        )
        usual, *others = (
            Reading(name, image, originals.get(name, next(iter(originals.values()), None)))
            for name, image in images.items()
        )
        stated = self.true_label, self.attacked_label, usual.original, self.found_at
        return Exhibit(usual.image, *stated, tuple(others)), list(images)


class DecodedExhibits(Sequence[Exhibit]):
    """Those of the files that can be read, in bounded memory."""

    def __init__(self, spec: ClassifierSpec, files: Iterable[ExhibitFile]) -> None:
        self.spec, self._kept, room = spec, list[Exhibit](), KEPT_BYTES
        self.files: list[ExhibitFile] = []
        # By the files' numbers.
        self.readings: dict[int, list[str]] = {}
        self.faults: dict[int, str] = {}
        self.cut_to_8_bits: list[int] = []
        for file in files:
            try:
                exhibit, self.readings[file.number] = file.decoded(spec, data := file.read())
            except (InvalidInput, TooLarge) as fault:
                self.faults[file.number] = str(fault)
                continue
            self.files.append(file)
            self.cut_to_8_bits += [file.number] * loses_depth(data)
            room -= exhibit.image.nbytes * len(exhibit.readings) * (1 if exhibit.original is None else 2)
            if room >= 0:
                self._kept.append(exhibit)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, position: Any) -> Any:
        return self._kept[position] if position < len(self._kept) else self.files[position].decoded(self.spec)[0]
