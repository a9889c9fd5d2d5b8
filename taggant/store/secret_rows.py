"""One model's secrets side by side in a file, which is mapped, so that the system pages what memory cannot hold.

It is only a copy of what the database holds, and spares a restart from reading all that again. The processes of one
home share it, and only ever add to it.
"""

import fcntl
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

Arrays = dict[str, np.ndarray]
# Is given digests, and gives those of their secrets that are intact.
Reader = Callable[[list[str]], Iterable[tuple[str, Arrays]]]
# A row's 64-bit words add up to this, so one that is torn or damaged shows.
ROW_SUM = np.uint64(0x7A66A27)


class SecretRows:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._layout: np.dtype | None = None
        # The rows that have been checked, mapped. While they are, no other file can get this one's number.
        self._checked: np.ndarray = np.empty(0)
        self._inode = 0

    @contextmanager
    def locked(self) -> Iterator[None]:
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(self._path.with_suffix(".lock"), "ab", opener=_private) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def extend(self, wanted: Collection[str], read: Reader) -> tuple[list[str], Arrays]:
        """The digests of all the wanted secrets that can be had, and those secrets stacked in that order."""
        if self._layout is None:
            first = next((secret for digest in wanted for _, secret in read([digest])), None)
            if first is None:
                return [], {}
            tensors = [(name, first[name].dtype, first[name].shape) for name in sorted(first)]
            self._layout = np.dtype([("digest", "S64"), ("balance", "u8"), ("secret", tensors)], align=True)
        held = self._held(self._layout)
        if held is None or len(set(held)) < len(held) or not all(each in wanted for each in held):
            # Not emptied, since another process may have it mapped.
            self._path.unlink(missing_ok=True)
            held = []
        with open(self._path, "ab", opener=_private) as file:
            for digest, secret in read(sorted(set(wanted) - set(held))):
                file.write(_row(self._layout, digest, secret))
                held.append(digest)
        if not held:
            return [], {}
        self._checked, self._inode = np.memmap(self._path, self._layout, "r+"), self._path.stat().st_ino
        return held, {name: self._checked["secret"][name] for name in self._layout["secret"].names or ()}

    def _held(self, layout: np.dtype) -> list[str] | None:
        """None if there is no sound file."""
        status = self._path.stat() if self._path.exists() else None
        if status is None or not status.st_size or status.st_size % layout.itemsize:
            return None
        rows = np.memmap(self._path, layout, "r")
        new = rows[len(self._checked) if status.st_ino == self._inode else 0 :]
        is_sound = (new.view("u8").reshape(-1, layout.itemsize // 8).sum(1) == ROW_SUM).all()
        return [digest.decode() for digest in rows["digest"].tolist()] if is_sound else None


def _row(layout: np.dtype, digest: str, secret: Arrays) -> bytes:
    row = np.zeros(1, layout)
    row["digest"] = digest
    for name, values in secret.items():
        row["secret"][name] = values
    row["balance"] = ROW_SUM - row.view("u8").sum(keepdims=True)
    return row.tobytes()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
