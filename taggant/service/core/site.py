"""One deployment: its database, its files, and the way to wake its workers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import text
from sqlalchemy.orm import Session

from taggant.settings import Settings, settings_from_environment
from taggant.store.database import Database
from taggant.store.storage import Content, digest_of_content, open_storage

from .broker import Broker

Loaded = TypeVar("Loaded")
DATABASE_FILE = "taggant.db"
# Before its digest, the name of an empty scratch file that stands for a stored file that may have no row.
UNCOMMITTED = "uncommitted-"


class Site:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings = settings or settings_from_environment()
        for folder in (settings.home, settings.scratch):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        password = file.read_text().rstrip("\n") if (file := settings.database_password_file) else None
        self.database = Database(settings.database_url or f"sqlite:///{settings.home / DATABASE_FILE}", password)
        self.files = open_storage(settings.storage_url, settings.home)
        self.broker = Broker(settings.broker_url) if settings.broker_url else None
        self._remembered: dict[object, Callable[[str], Any]] = {}
        self.database.migrate()

    def reading(self) -> AbstractContextManager[Session]:
        return self.database.reading()

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A change, its journal entry and its jobs are one commit. Workers are told only after it."""
        with self.database.writing() as session:
            yield session
        if self.broker:
            self.broker.announce(session.info.get("new jobs", 0))

    @contextmanager
    def storing(self, *files: Content) -> Iterator[tuple[Session, list[str]]]:
        """`writing`, once these files are stored. Gives their digests too.

        Files go first, since a row must never lack its file. If no commit follows, tidying removes them.
        """
        digests = list(map(digest_of_content, files))
        marks = list(map(self.abandon, digests))
        for data, digest in zip(files, digests, strict=True):
            self.files.put(data, digest)
        with self.writing() as session:
            yield session, digests
        for mark in marks:
            mark.unlink(missing_ok=True)

    def abandon(self, digest: str) -> Path:
        """Leave a mark that has tidying remove this file, unless a row refers to it by then."""
        (mark := self.settings.scratch / f"{UNCOMMITTED}{digest}").touch(0o600)
        return mark

    def check(self) -> None:
        """Raise Unavailable unless the database answers."""
        with self.reading() as session:
            session.execute(text("SELECT 1"))

    def remembering(self, load: Callable[["Site", str], Loaded], most: int) -> Callable[[str], Loaded]:
        """`load` for this site, keeping its `most` latest results for as long as the site lives."""
        return self._remembered.setdefault(load, lru_cache(most)(partial(load, self)))
