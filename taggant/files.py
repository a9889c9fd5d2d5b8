import errno
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# How the name of a file or folder begins until it is complete.
PARTIAL = ".partial-"


@contextmanager
def writing_whole(path: Path) -> Iterator[BinaryIO]:
    """The file appears complete or not at all, and only its owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=PARTIAL)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
    # The new name is durable only once its folder is.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_whole(path: Path, data: bytes) -> None:
    with writing_whole(path) as file:
        file.write(data)


def rewritten_zip(file: bytes, change: Callable[[str, bytes], bytes | None]) -> bytes:
    """`change` is given each member's name and bytes, and drops it by giving None. No time is recorded."""
    with zipfile.ZipFile(io.BytesIO(file)) as source, zipfile.ZipFile(rewritten := io.BytesIO(), "w") as target:
        for name in source.namelist():
            if (data := change(name, source.read(name))) is not None:
                target.writestr(zipfile.ZipInfo(name), data)
    return rewritten.getvalue()


def refuse_existing(*paths: Path) -> None:
    """For paths that a user gave, which may hold something that they want to keep."""
    for path in paths:
        if path.exists():
            raise FileExistsError(errno.EEXIST, "the file exists already", str(path))


def write_new(path: Path, data: bytes) -> None:
    refuse_existing(path)
    write_whole(path, data)


def untouched_since(path: Path, moment: float) -> bool:
    """False too if another process has just removed it."""
    with suppress(FileNotFoundError):
        return all(each.lstat().st_mtime < moment for each in (path, *path.rglob("*")))
    return False


def remove_partials(folder: Path, before: float) -> int:
    """Remove what writers that were killed before then left in this very folder. Gives how many."""
    stale = [path for path in folder.glob(f"{PARTIAL}*") if untouched_since(path, before)]
    for path in stale:
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
    return len(stale)
