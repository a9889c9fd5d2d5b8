"""The files in a folder or a zip, and the CSV that labels them."""

import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

from taggant import limits
from taggant.errors import InvalidInput, TooLarge, blaming_input

from .tables import read_table

CSV_COLUMNS = {
    "file": ("file", "filename", "file name", "path", "image"),
    "label": ("label", "true label", "class", "class id", "classid", "index", "imagenet index", "target"),
}
LABELS_FILE = "labels.csv"
Entry = TypeVar("Entry")


def files_in_folder(folder: Path) -> dict[PurePosixPath, Path]:
    found = sorted(file for file in folder.rglob("*") if file.is_file())
    return _visible({PurePosixPath(file.relative_to(folder).as_posix()): file for file in found})


def members_of(archive: zipfile.ZipFile) -> dict[PurePosixPath, int]:
    """Each file's place in the archive's own list, which no spelling of its name can change."""
    members = archive.infolist()
    if sum(member.file_size for member in members) > limits.EXPANDED_BYTES:
        raise TooLarge(f"the archive expands to more than {limits.EXPANDED_BYTES // limits.MIB} MiB")
    places = {
        PurePosixPath(member.filename.replace("\\", "/")): place
        for place, member in enumerate(members)
        if not member.is_dir()
    }
    for name in places:
        if name.is_absolute() or ".." in name.parts:
            raise InvalidInput(f"the archive's path {name} leaves its folder")
    return _visible(dict(sorted(places.items())))


def read_member(archive: zipfile.ZipFile, place: int) -> bytes:
    """Just enough of too large a file to refuse it."""
    member = archive.infolist()[place]
    with blaming_input(f"{member.filename} cannot be read"), archive.open(member) as file:
        return file.read(limits.IMAGE_BYTES + 1)


def pack_folder(folder: Path, into: IO[bytes]) -> None:
    """The same files always give the same bytes."""
    with zipfile.ZipFile(into, "w") as archive:
        for name, path in files_in_folder(folder).items():
            with path.open("rb") as file:
                spelt = str(name).encode(errors="replace").decode()
                archive.writestr(zipfile.ZipInfo(spelt), file.read(limits.IMAGE_BYTES + 1))
            if into.tell() > limits.EXPANDED_BYTES:
                raise TooLarge(f"{folder} holds more than {limits.EXPANDED_BYTES // limits.MIB} MiB")


def _visible(files: Mapping[PurePosixPath, Entry]) -> dict[PurePosixPath, Entry]:
    if len(files) > limits.FILES_IN_A_FOLDER:
        raise TooLarge(f"there are more than {limits.FILES_IN_A_FOLDER:,} files")
    return {name: each for name, each in files.items() if not any(p.startswith((".", "__MACOSX")) for p in name.parts)}


def labels_in(
    table: PurePosixPath, data: bytes, images: Iterable[PurePosixPath], may_be_empty: bool = False
) -> dict[PurePosixPath, str]:
    """Of the images that the table lists."""
    spellings: dict[str, list[PurePosixPath]] = {}
    for name in images:
        inside = name.relative_to(table.parent) if name.is_relative_to(table.parent) else name
        for spelling in {str(inside), name.name, name.stem}:
            spellings.setdefault(spelling.casefold(), []).append(name)
    labelled: dict[PurePosixPath, str] = {}
    for line, (file, label) in read_table(data, str(table), CSV_COLUMNS, ["label"] * may_be_empty):
        matches = spellings.get(str(PurePosixPath(file.replace("\\", "/"))).casefold(), [])
        if len(matches) != 1:
            problem = "matches several images" if matches else "is not among the images"
            raise InvalidInput(f"{table}, line {line}: {file} {problem}")
        if labelled.setdefault(matches[0], label) != label:
            raise InvalidInput(f"{table}, line {line}: {file} already has the label {labelled[matches[0]]}")
    return labelled
