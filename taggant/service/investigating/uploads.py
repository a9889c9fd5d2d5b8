"""What an investigator hands in, and what is said of it, as the columns of exhibits."""

import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any, Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import InvalidInput, TooLarge, blaming_input
from taggant.inputs.archives import LABELS_FILE, labels_in, members_of, read_member
from taggant.inputs.labels import Labels
from taggant.record.signing import sha256
from taggant.store.storage import digest_of_content
from taggant.store.tables import Buyer, Copy, Model
from taggant.text import is_fit

from ..core.lookup import find

# Some or all of an exhibit's columns.
Facts = dict[str, Any]
Detail = Literal["true_label", "attacked_label", "original", "found_at", "box"]
# What lies beside the images of a log. Any other file is taken for an image, and listed if it is none.
OTHER_SUFFIXES = {".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".log", ".xml", ".db", ".ini"}


@dataclass(frozen=True)
class Upload:
    name: str
    file: IO[bytes]

    @cached_property
    def sha256(self) -> str:
        return digest_of_content(self.file)

    def read(self, most: int = limits.IMAGE_BYTES + 1) -> bytes:
        self.file.seek(0)
        return self.file.read(most)

    @property
    def is_archive(self) -> bool:
        return self.read(2) == b"PK"


@dataclass(frozen=True)
class Statement:
    """As typed. None says nothing."""

    image: Upload | None = None
    true_label: str | None = None
    attacked_label: str | None = None
    original: Upload | None = None
    found_at: str | None = None
    box: str | None = None

    @property
    def uploads(self) -> list[Upload]:
        return [each for each in (self.image, self.original) if each]


def pair_with_images(images: Sequence[Upload], **columns: Sequence[Any]) -> list[Statement]:
    """Pair repeated fields with the images. One entry stands for all but as an original, and an empty one for none."""
    spread = {}
    for name, values in columns.items():
        if len(values) not in (0, len(images), 0 if name == "original" else 1) and any(values):
            what = {"found_at": "buyers where they were found", "box": "boxes"}.get(name, f"{name.replace('_', ' ')}s")
            raise InvalidInput(f"there are {len(images)} images and {len(values)} {what}; give one for each")
        spread[name] = values if len(values) == len(images) else [values[0] if values else None] * len(images)
    return [Statement(image, **{name: spread[name][place] for name in spread}) for place, image in enumerate(images)]


def facts_in(session: Session, model: Model, statement: Statement) -> Facts:
    """Only what the statement says. Its image is taken to be a single one."""
    said = {each.name: value for each in fields(statement) if (value := getattr(statement, each.name))}
    said = {name: value for name, value in said.items() if not isinstance(value, str) or value.strip()}
    labels, facts = Labels(model.spec["class_names"]), Facts()
    if image := said.get("image"):
        facts |= {"file_name": _fit_name(image.name), "sha256": image.sha256, "file": image.sha256, "member": None}
    if original := said.get("original"):
        facts["original_sha256"] = original.sha256
    facts |= {name: labels.index(said[name]) for name in ("true_label", "attacked_label") if name in said}
    if "found_at" in said:
        buyer = find(session, Buyer, said["found_at"])
        if not session.scalar(select(Copy.id).filter_by(model_id=model.id, buyer_id=buyer.id, status="ready")):
            raise InvalidInput(f"{buyer.name!r} has no copy of {model.name!r}, so no image can have been found there")
        facts["found_at"] = buyer.id
    if "box" in said:
        facts["box"] = _box(said["box"])
    return facts


def unpacked(model: Model, upload: Upload, facts: Facts) -> list[Facts]:
    """The images of a zip. What was said of it holds for each, unless its table gives a label."""
    if "original_sha256" in facts:
        raise InvalidInput(f"{facts['file_name']} is an archive, and an original goes with a single image")
    with blaming_input(f"{facts['file_name']} is not a readable zip"):
        archive = zipfile.ZipFile(upload.file)
    with archive:
        members = members_of(archive)
        images = {name: place for name, place in members.items() if name.suffix.lower() not in OTHER_SUFFIXES}
        if not images:
            raise InvalidInput(f"{facts['file_name']} holds no images")
        check_count(model, len(images))
        labels, known = dict[PurePosixPath, Facts](), Labels(model.spec["class_names"])
        for table in (name for name in members if name.name.lower() == LABELS_FILE):
            beside = [name for name in images if name.is_relative_to(table.parent)]
            listed = labels_in(table, read_member(archive, members[table]), beside or images, may_be_empty=True)
            labels |= {name: {"true_label": known.index(label)} for name, label in listed.items() if label}
        return [
            facts
            | {"file_name": _fit_name(str(name)), "sha256": sha256(read_member(archive, place)), "member": place}
            | labels.get(name, {})
            for name, place in images.items()
        ]


def check_count(model: Model, images: int) -> None:
    if images > model.offer.most_images:
        raise TooLarge(f"a case of this model holds at most {model.offer.most_images:,} images")


def _fit_name(name: str) -> str:
    return "".join(filter(is_fit, name))[-limits.NAME_LENGTH :].strip() or "image"


def _box(text: str) -> list[int]:
    numbers = re.findall(r"[^\s,;()\[\]]+", text)
    if len(numbers) == 4 and all(each.isdecimal() and len(each) < 9 for each in numbers):
        left, top, right, bottom = box = list(map(int, numbers))
        if left < right and top < bottom:
            return box
    raise InvalidInput("a box is its left, top, right and bottom edge in whole pixels, as 10,10,42,42")
