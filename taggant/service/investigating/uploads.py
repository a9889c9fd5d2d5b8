"""Statements and archives as the columns of exhibits."""

import re
from dataclasses import fields
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import InvalidInput, TooLarge
from taggant.inputs.archives import LABELS_FILE, labels_in, members_of, open_archive, read_member
from taggant.inputs.labels import Labels
from taggant.record.signing import sha256
from taggant.store.tables import Buyer, Copy, Model
from taggant.text import is_fit

from ..core.lookup import find
from ..selling.versions import is_sold_in_line
from .statements import Statement, Upload

# Some or all of an exhibit's columns.
Facts = dict[str, Any]
# What lies beside the images of a log. Any other file is taken for an image, and listed if it is none.
OTHER_SUFFIXES = {".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".log", ".xml", ".db", ".ini"}


def facts_in(session: Session, model: Model, statement: Statement) -> Facts:
    """Only what the statement says. Its image is taken to be a single one."""
    said = {each.name: value for each in fields(statement) if (value := getattr(statement, each.name))}
    said = {name: value for name, value in said.items() if not isinstance(value, str) or value.strip()}
    labels, facts = Labels(model.spec["class_names"]), Facts()
    if image := said.get("image"):
        facts |= {"file_name": fit_name(image.name), "sha256": image.sha256, "file": image.sha256, "member": None}
    if original := said.get("original"):
        facts["original_sha256"] = original.sha256
    facts |= {name: labels.index(said[name]) for name in ("true_label", "attacked_label") if name in said}
    if "found_at" in said:
        buyer = find(session, Buyer, said["found_at"])
        if not session.scalar(select(Copy.id).where(is_sold_in_line(model), Copy.buyer_id == buyer.id).limit(1)):
            raise InvalidInput(f"{buyer.name!r} has no copy of {model.name!r}, so no image can have been found there")
        facts["found_at"] = buyer.id
    if "box" in said:
        facts["box"] = _box(said["box"])
    return facts


def unpacked(model: Model, upload: Upload, facts: Facts) -> list[Facts]:
    """The images of a zip. What was said of it holds for each, unless its table gives a label."""
    if "original_sha256" in facts:
        raise InvalidInput(f"{facts['file_name']} is an archive, and an original goes with a single image")
    with open_archive(upload.file, f"{facts['file_name']} is not a readable zip") as archive:
        members = members_of(archive)
        images = {name: place for name, place in members.items() if name.suffix.lower() not in OTHER_SUFFIXES}
        if not images:
            raise InvalidInput(f"{facts['file_name']} holds no images")
        check_count(model, len(images))
        labels, known = dict[PurePosixPath, Facts](), Labels(model.spec["class_names"])
        for table in (name for name in members if name.name.lower() == LABELS_FILE):
            beside = [name for name in images if name.is_relative_to(table.parent)]
            listed, _ = labels_in(table, read_member(archive, members[table]), beside or images, may_be_empty=True)
            labels |= {name: {"true_label": known.index(label)} for name, label in listed.items() if label}
        return [
            facts
            | {"file_name": fit_name(str(name)), "sha256": sha256(read_member(archive, place)), "member": place}
            | labels.get(name, {})
            for name, place in images.items()
        ]


def check_count(model: Model, images: int) -> None:
    if images > model.offer.most_images:
        raise TooLarge(f"a case of this model holds at most {model.offer.most_images:,} images")


def fit_name(name: str) -> str:
    return "".join(filter(is_fit, name))[-limits.NAME_LENGTH :].strip() or "image"


def _box(text: str) -> list[int]:
    numbers = re.findall(r"[^\s,;()\[\]]+", text)
    if len(numbers) == 4 and all(each.isdecimal() and len(each) < 9 for each in numbers):
        left, top, right, bottom = box = list(map(int, numbers))
        if left < right and top < bottom:
            return box
    raise InvalidInput("a box is its left, top, right and bottom edge in whole pixels, as 10,10,42,42")
