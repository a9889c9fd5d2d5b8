"""Connections to SQLite or PostgreSQL, and the two kinds of transaction."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DatabaseError, InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from taggant.errors import Damaged, InvalidInput, Unavailable, summary

# The newest migration. Knowing it here spares every command the import of Alembic.
REVISION = "0006"
WRITE_LOCK = 0x7A66A27
SQLITE_WAIT_SECONDS = 60


class Database:
    def __init__(self, address: str, password: str | None = None) -> None:
        try:
            url = make_url(address.replace("postgres://", "postgresql://", 1))
        except (ArgumentError, ValueError):
            raise InvalidInput("TAGGANT_DATABASE_URL is not a database URL") from None
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # Parameters are hidden so that no secret reaches a log by way of an error.
        options: dict[str, Any] = {"hide_parameters": True, "max_overflow": 40}
        if self.is_sqlite and url.database:
            # SQLite gives its side files the mode of this one.
            Path(url.database).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not Path(url.database).exists():
                os.close(os.open(url.database, os.O_CREAT | os.O_WRONLY, 0o600))
            self.engine = create_engine(url, connect_args={"timeout": SQLITE_WAIT_SECONDS}, **options)
            event.listen(self.engine, "connect", _configure_sqlite)
        elif url.get_backend_name() == "postgresql":
            url = url.set(drivername="postgresql+psycopg", password=url.password or password)
            self.engine = create_engine(url, pool_pre_ping=True, connect_args={"connect_timeout": 5}, **options)
        else:
            raise InvalidInput("TAGGANT_DATABASE_URL must name PostgreSQL or an SQLite file")

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent snapshot."""
        with self._naming_faults(), Session(self.engine, expire_on_commit=False) as session:
            if self.is_sqlite:
                session.execute(text("BEGIN"))
            else:
                session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Writers take turns, since the journal is one chain. So do nothing slow in here."""
        with self._naming_faults(), Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.execute(
                text("BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({WRITE_LOCK})")
            )
            yield session

    @contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except (OperationalError, InterfaceError, InternalError, PoolTimeout) as error:
            if isinstance(error, InternalError):
                # After a failover the pool still holds connections to a server that now only reads.
                self.engine.dispose()
            raise Unavailable(f"the database is not available: {summary(getattr(error, 'orig', error))}") from error
        except DatabaseError as error:
            # SQLite raises this very class, and no subclass, for a corrupt file.
            if type(error) is not DatabaseError:
                raise
            raise Damaged(f"the database is damaged: {summary(error.orig or error)}") from error

    def revision(self) -> str | None:
        """None if Taggant has never used this database."""
        with self.reading() as session:
            is_versioned = inspect(session.connection()).has_table("alembic_version")
            return session.scalar(text("SELECT version_num FROM alembic_version")) if is_versioned else None

    def migrate(self) -> None:
        if self.revision() == REVISION:
            return
        from alembic import command
        from alembic.util import CommandError

        with self.writing() as session:
            try:
                command.upgrade(alembic_config(session.connection()), "head")
            except CommandError as error:
                raise InvalidInput(f"this database is from a later release of Taggant: {error}") from None


def alembic_config(connection: Connection) -> Any:
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "taggant.migrations:.")
    return config


def _configure_sqlite(connection: Any, _: Any) -> None:
    # The driver would begin transactions late, after the reads that they depend on.
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
