"""Files named by their SHA-256, in a folder or in S3. They are never changed, and are checked when read."""

import hashlib
import os
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from taggant.errors import Damaged, InvalidInput, Unavailable, summary
from taggant.files import write_whole, writing_whole

CACHE_BYTES = 4 * 2**30


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._checked: dict[str, tuple[int, int, int]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        write_whole(self._place(digest), data)
        return digest

    def get(self, digest: str) -> bytes:
        return self.path(digest).read_bytes()

    def path(self, digest: str) -> Path:
        """A local file that holds these bytes. It is hashed again whenever it has been touched."""
        place = self._place(digest)
        with self._locks[digest[:2]], suppress(FileNotFoundError), place.open("rb") as file:
            status = os.fstat(file.fileno())
            state = (status.st_ino, status.st_size, status.st_ctime_ns)
            if self._checked.get(digest) == state or hashlib.file_digest(file, "sha256").hexdigest() == digest:
                self._checked[digest] = state
                return place
        raise Damaged(f"the stored file {digest} is missing or damaged; put it back from a backup")

    def _place(self, digest: str) -> Path:
        return self.root / digest[:2] / digest


class Bucket(Folder):
    """The folder is only a cache, of what has been read lately."""

    def __init__(self, url: str, cache: Path) -> None:
        from obstore.store import S3Store

        super().__init__(cache)
        self._bucket = S3Store.from_url(
            url,
            # Plain HTTP is used only if AWS_ENDPOINT asks for it.
            client_options={"timeout": "30m", "allow_http": True},
            # Jobs and callers try again themselves, so a store that is down is reported at once.
            retry_config={"max_retries": 3},
        )
        self._fetching: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def put(self, data: bytes) -> str:
        from obstore.exceptions import BaseError

        digest = hashlib.sha256(data).hexdigest()
        try:
            self._bucket.put(digest, data)
        except BaseError as error:
            raise Unavailable(f"the file store refused a write: {summary(error)}") from error
        return digest

    def path(self, digest: str) -> Path:
        from obstore.exceptions import BaseError

        with self._fetching[digest[:2]]:
            with suppress(Damaged):
                return super().path(digest)
            self._make_room()
            try:
                with suppress(FileNotFoundError), writing_whole(self._place(digest)) as file:
                    file.writelines(self._bucket.get(digest).stream())
            except BaseError as error:
                raise Unavailable(f"the file store refused a read: {summary(error)}") from error
            return super().path(digest)

    def _make_room(self) -> None:
        kept = 0
        with suppress(FileNotFoundError):
            for path in sorted(self.root.glob("*/[!.]*"), key=lambda path: -path.stat().st_mtime):
                kept += path.stat().st_size
                if kept > CACHE_BYTES:
                    path.unlink()


def open_storage(url: str | None, home: Path) -> Folder:
    parts = urlparse(url or "")
    if parts.scheme == "s3":
        return Bucket(url or "", home / "cache")
    if parts.scheme not in ("", "file"):
        raise InvalidInput("TAGGANT_STORAGE_URL must be a folder, or begin with file:// or s3://")
    return Folder(Path(unquote(parts.path) if parts.scheme else url or home / "files"))
