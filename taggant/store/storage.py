"""Files named by their SHA-256, in a folder or in S3. They are never changed, and are checked when read."""

import hashlib
import io
import os
import re
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlparse

from taggant.errors import Damaged, InvalidInput, Unavailable, blaming_input, summary
from taggant.files import untouched_since, writing_whole

CACHE_BYTES = 4 * 2**30
# A store that sends nothing for this long is taken to be down, however large the file.
SILENCE = timedelta(seconds=20)
_DIGEST = re.compile("[0-9a-f]{64}")

# A large file is given open, and is never held in memory.
Content = bytes | IO[bytes]


def digest_of_content(content: Content) -> str:
    return hashlib.file_digest(_from_start(content), "sha256").hexdigest()


def _from_start(content: Content) -> Any:
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    file.seek(0)
    return file


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._checked: dict[str, tuple[int, int, int]] = {}
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def put(self, content: Content, digest: str | None = None) -> str:
        """`digest` spares hashing it again."""
        with writing_whole(self._place(digest := digest or digest_of_content(content))) as file:
            shutil.copyfileobj(_from_start(content), file)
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

    def digests(self) -> set[str]:
        return {path.name for path in self.root.glob("??/*") if _DIGEST.fullmatch(path.name)}

    def remove(self, digest: str, unless_since: float) -> bool:
        """Keep it if it has been stored again since then, because a row may be about to refer to it."""
        if is_stale := untouched_since(self._place(digest), unless_since):
            self._place(digest).unlink(missing_ok=True)
        return is_stale

    def _place(self, digest: str) -> Path:
        return self.root / digest[:2] / digest


class Bucket(Folder):
    """The folder is only a cache, of what has been read lately."""

    def __init__(self, url: str, cache: Path) -> None:
        from obstore.store import S3Store

        super().__init__(cache)
        self._name = urlparse(url).netloc
        with blaming_input("TAGGANT_STORAGE_URL and the AWS_ variables do not describe a bucket"):
            self._bucket = S3Store.from_url(
                url,
                # Plain HTTP is used only if AWS_ENDPOINT asks for it.
                client_options={"timeout": "30m", "read_timeout": SILENCE, "allow_http": True},
                # Jobs and callers try again themselves, so a store that is down is reported at once.
                retry_config={"max_retries": 3, "retry_timeout": SILENCE / 2},
            )
        self._fetching: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def put(self, content: Content, digest: str | None = None) -> str:
        digest = digest or digest_of_content(content)
        with self._naming_faults("write"):
            self._bucket.put(digest, content if isinstance(content, bytes) else _from_start(content))
        return digest

    def path(self, digest: str) -> Path:
        with self._fetching[digest[:2]]:
            with suppress(Damaged):
                return super().path(digest)
            self._make_room()
            with suppress(FileNotFoundError), self._naming_faults("read"), writing_whole(self._place(digest)) as file:
                file.writelines(self._bucket.get(digest).stream())
            return super().path(digest)

    def digests(self) -> set[str]:
        with self._naming_faults("listing"):
            return {item["path"] for page in self._bucket.list() for item in page if _DIGEST.fullmatch(item["path"])}

    def remove(self, digest: str, unless_since: float) -> bool:
        with suppress(FileNotFoundError), self._naming_faults("removal"):
            if self._bucket.head(digest)["last_modified"].timestamp() < unless_since:
                self._bucket.delete(digest)
                self._place(digest).unlink(missing_ok=True)
                return True
        return False

    @contextmanager
    def _naming_faults(self, action: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, FileNotFoundError) as error:
            if "NoSuchBucket" in str(error):
                raise Unavailable(f"the bucket {self._name!r} does not exist; check TAGGANT_STORAGE_URL") from error
            if isinstance(error, FileNotFoundError):
                raise
            if "TimedOut" in str(error):
                raise Unavailable(f"the file store did not answer a {action} in time") from error
            raise Unavailable(f"the file store refused a {action}: {summary(error)}") from error

    def _make_room(self) -> None:
        kept = 0
        with suppress(FileNotFoundError):
            for path in sorted(self.root.glob("*/[!.]*"), key=lambda path: -path.stat().st_mtime):
                kept += path.stat().st_size
                if kept > CACHE_BYTES:
                    path.unlink()


def open_storage(url: str | None, home: Path) -> Folder:
    with blaming_input("TAGGANT_STORAGE_URL cannot be read"):
        parts = urlparse(url or "")
    if parts.scheme not in ("", "file", "s3"):
        raise InvalidInput("TAGGANT_STORAGE_URL must be a folder, or begin with file:// or s3://")
    if parts.scheme == "s3":
        files: Folder = Bucket(url or "", home / "cache")
    else:
        files = Folder(Path(unquote(parts.path) if parts.scheme else url or home / "files"))
    files.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    return files
