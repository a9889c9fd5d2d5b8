"""The files in a folder or a zip, and the CSV that labels them."""

import unicodedata
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

from taggant import limits
from taggant.errors import InvalidInput, TooLarge, blaming_input

from .tables import Table, read_table

CSV_COLUMNS = {
    "file": ("file", "filename", "file name", "path", "image"),
    "label": (
        *("label", "true label", "class", "class id", "classid", "class name", "category"),
        *("imagenet index", "target", "index"),
    ),
    "split": ("split", "subset", "set"),
}
LABELS_FILE = "labels.csv"
Entry = TypeVar("Entry")


def open_archive(file: Path | IO[bytes], what: str) -> zipfile.ZipFile:
    """Many tools write UTF-8 names without saying so. The rest use a code page that the file does not name."""
    with blaming_input(what):
        try:
            return zipfile.ZipFile(file, metadata_encoding="utf-8")
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="replace")
            raise InvalidInput(f"the zip's name {name} is not UTF-8; zip it again with UTF-8 names") from None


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
    return {
        # macOS writes an accent apart from its letter.
        PurePosixPath(unicodedata.normalize("NFC", str(name))): each
        for name, each in files.items()
        if not any(part.startswith((".", "__MACOSX")) for part in name.parts)
    }


def labels_in(
    table: PurePosixPath, data: bytes, images: Iterable[PurePosixPath], may_be_empty: bool = False
) -> tuple[dict[PurePosixPath, str], set[str]]:
    """The labels of the images that the table lists, and the splits of a data set that it puts them in."""
    spellings: dict[str, list[PurePosixPath]] = {}
    for name in images:
        inside = name.relative_to(table.parent) if name.is_relative_to(table.parent) else name
        for spelling in {str(inside), name.name, name.stem}:
            spellings.setdefault(spelling.casefold(), []).append(name)
    sheet = read_table(data, str(table), CSV_COLUMNS, ["label"] * may_be_empty, ["split"])
    _refuse_row_numbers(table, sheet)
    labelled: dict[PurePosixPath, str] = {}
    for line, (file, label, _) in sheet.rows:
        matches = spellings.get(str(PurePosixPath(file.replace("\\", "/"))).casefold(), [])
        if len(matches) != 1:
            problem = "matches several images" if matches else "is not among the images"
            raise InvalidInput(f"{table}, line {line}: {file} {problem}")
        if labelled.setdefault(matches[0], label) != label:
            raise InvalidInput(f"{table}, line {line}: {file} already has the label {labelled[matches[0]]}")
    return labelled, {split for _, (*_, split) in sheet.rows}


def _refuse_row_numbers(table: PurePosixPath, sheet: Table) -> None:
    """pandas calls its row numbers `index`. Classes repeat, and those do not."""
    labels = {label for _, (_, label, _) in sheet.rows}
    if sheet.headings["label"] == "index" and len(labels) == len(sheet.rows) > 1:
        raise InvalidInput(
            f"{table}: of the columns {', '.join(sheet.header)}, 'index' may hold row numbers; "
            "call the column of classes 'label'"
        )
