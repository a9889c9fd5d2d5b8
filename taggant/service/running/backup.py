"""A backup is itself an embedded home, so one function copies in either direction.

Both directions copy all that is sound, and give a line for each thing that is not.
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import delete, insert, select, text, update
from sqlalchemy.orm import Session

from taggant.errors import Conflict, Damaged, InvalidInput, TaggantError
from taggant.files import PARTIAL, remove_partials
from taggant.record.signing import sha256
from taggant.settings import Settings
from taggant.store.database import Database
from taggant.store.storage import Folder
from taggant.store.tables import Base, Copy, StoredSecret, has_business, referenced_files

from ..core import journal
from ..core.site import DATABASE_FILE, Site
from ..core.views import Actor
from .tidying import GRACE_SECONDS

ROWS_AT_ONCE = 500


def back_up(settings: Settings, folder: Path) -> list[str]:
    """Safe while the service runs: rows come from one snapshot, and their files were stored before them."""
    if folder.exists():
        raise Conflict(f"{folder} exists already")
    where = "TAGGANT_DATABASE_URL" if settings.database_url else f"the home {settings.home}"
    nothing = InvalidInput(f"there is nothing to back up: {where} has no models or buyers")
    # Opening a mistyped home would make it.
    if not settings.database_url and not (settings.home / DATABASE_FILE).exists():
        raise nothing
    site = Site(settings)
    with site.reading() as session:
        if not has_business(session):
            raise nothing
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    remove_partials(folder.parent, time.time() - GRACE_SECONDS)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=PARTIAL) as partial:
        # Without validation, which would read this deployment's variables.
        target = Site(Settings.model_construct(home=Path(partial).absolute()))
        faults = _copy(site.database, site.files, target)
        target.database.engine.dispose()
        Path(partial).rename(folder)
    return faults


def restore(site: Site, actor: Actor, folder: Path) -> list[str]:
    with _database_of(folder, site.settings.scratch) as database:
        faults = _copy(database, Folder(folder / "files"), site)
    with site.writing() as session:
        journal.record(session, actor.name, "backup restored", "site", damaged=len(faults))
    return faults


@contextmanager
def _database_of(backup: Path, scratch: Path) -> Iterator[Database]:
    """A checked copy in today's format. The backup may be read-only, and must stay as it is."""
    if not (backup / DATABASE_FILE).is_file():
        raise InvalidInput(f"{backup} is not a backup")
    with tempfile.TemporaryDirectory(dir=scratch, prefix=PARTIAL) as partial:
        for name in (DATABASE_FILE, f"{DATABASE_FILE}-wal"):
            if (backup / name).exists():
                shutil.copyfile(backup / name, Path(partial, name))
        database = Database(f"sqlite:///{Path(partial, DATABASE_FILE)}")
        try:
            _bring_up_to_date(database, Path(partial, DATABASE_FILE).stat().st_size)
        except TaggantError as error:
            raise InvalidInput(f"{backup} cannot be restored, and nothing was changed: {error}") from error
        try:
            yield database
        finally:
            database.engine.dispose()


def _bring_up_to_date(database: Database, size: int) -> None:
    with database.reading() as session:
        # SQLite reads the rest of a page that was cut short as zeros.
        is_cut_short = size % session.scalar(text("PRAGMA page_size"))
        if is_cut_short or session.scalar(text("PRAGMA integrity_check(1)")) != "ok":
            raise Damaged("the database is damaged")
    if database.revision() is None:
        raise Damaged("its database is empty")
    database.migrate()
    with database.reading() as session:
        if not has_business(session):
            raise Damaged("it has no models or buyers")


def _refuse_unless_empty(session: Session) -> None:
    if has_business(session):
        raise Conflict("this deployment has models or buyers already; restore into an empty one")


def _copy(database: Database, files: Folder, target: Site) -> list[str]:
    with target.reading() as session:
        _refuse_unless_empty(session)
    with database.reading() as reader:
        faults = _copy_files(referenced_files(reader), files, target.files) + _damaged_secrets(reader)
        with target.writing() as writer:
            _refuse_unless_empty(writer)
            _copy_rows(reader, writer)
            never_downloaded = update(Copy).filter_by(status="ready", first_downloaded_at=None)
            writer.execute(never_downloaded.values(downloads_unknown=True))
    return faults


def _copy_files(digests: set[str], source: Folder, target: Folder) -> list[str]:
    faults = []
    for digest in sorted(digests):
        try:
            data = source.get(digest)
        except Damaged:
            faults.append(f"the file {digest} is missing or damaged")
        except OSError as error:
            faults.append(f"the file {digest} cannot be read: {error.strerror}")
        else:
            target.put(data)
    return faults


def _damaged_secrets(session: Session) -> list[str]:
    """They are copied as they are, and every trace lists them."""
    secrets = select(Copy.id, StoredSecret.sha256, StoredSecret.safetensors).outerjoin(StoredSecret)
    rows = session.execute(secrets.where(Copy.status == "ready").execution_options(yield_per=ROWS_AT_ONCE))
    return [
        f"the secret of copy {copy_id} is missing or damaged"
        for copy_id, digest, data in rows
        if not isinstance(data, bytes) or sha256(data) != digest
    ]


def _copy_rows(reader: Session, writer: Session) -> None:
    tables = Base.metadata.sorted_tables
    for table in reversed(tables):
        writer.execute(delete(table))
    for table in tables:
        for rows in reader.execute(select(table).execution_options(yield_per=ROWS_AT_ONCE)).mappings().partitions():
            writer.execute(insert(table), [dict(row) for row in rows])
