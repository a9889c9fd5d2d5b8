"""One deployment: its database, its files, and the way to wake its workers."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

from sqlalchemy import text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from taggant.errors import Unavailable, summary
from taggant.settings import Settings, settings_from_environment
from taggant.store.database import Database
from taggant.store.storage import open_storage

Loaded = TypeVar("Loaded")
RUN_JOB = "taggant.run_job"
log = logging.getLogger(__name__)


class Site:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings = settings or settings_from_environment()
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.database = Database(settings.database_url or f"sqlite:///{settings.home / 'taggant.db'}")
        self.files = open_storage(settings.storage_url, settings.home)
        self._remembered: dict[object, Callable[[str], Any]] = {}
        with _database_faults():
            self.database.migrate()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with _database_faults(), self.database.reading() as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A change, its journal entry and its jobs are one commit. Workers are told only after it."""
        with _database_faults(), self.database.writing() as session:
            yield session
        if self.settings.broker_url:
            self._announce(session.info.get("jobs", {}))

    def check(self) -> None:
        """Raise Unavailable unless the database answers."""
        with self.reading() as session:
            session.execute(text("SELECT 1"))

    def remembering(self, load: Callable[["Site", str], Loaded], most: int) -> Callable[[str], Loaded]:
        """`load` for this site, keeping its `most` latest results for as long as the site lives."""
        return self._remembered.setdefault(load, lru_cache(most)(partial(load, self)))

    @cached_property
    def _broker(self) -> Any:
        from celery import Celery

        broker = Celery(broker=self.settings.broker_url, set_as_current=False)
        broker.conf.broker_transport_options = {
            "max_retries": 0,
            "socket_timeout": 5,
            "socket_connect_timeout": 5,
        }
        return broker

    def _announce(self, kinds: dict[str, str]) -> None:
        try:
            for job_id, kind in kinds.items():
                # On Redis 0 goes first. An investigator is waiting, and a bulk order is not.
                priority = 9 if kind == "build" else 0
                self._broker.send_task(RUN_JOB, [job_id], priority=priority, retry=False, ignore_result=True)
        except Exception as error:
            # The jobs table is the truth, and the sweep sends these again.
            log.warning("the broker took no message: %s", type(error).__name__)


@contextmanager
def _database_faults() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        raise Unavailable(f"the database is not available: {summary(error.orig or error)}") from error
