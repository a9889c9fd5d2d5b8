"""A backup is itself an embedded deployment, so one function copies in either direction."""

import shutil
import tempfile
from pathlib import Path

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from taggant.errors import Conflict, Damaged, InvalidInput
from taggant.record.signing import sha256
from taggant.settings import Settings
from taggant.store.tables import Base, Buyer, Model, StoredSecret

from ..core.site import Site

ROWS_AT_ONCE = 500


def back_up(site: Site, folder: Path) -> None:
    """Safe while the service runs: rows come from one snapshot, and their files were stored before them."""
    if folder.exists():
        raise Conflict(f"{folder} exists already")
    partial = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".partial-"))
    try:
        target = _embedded(partial)
        _copy(site, target)
        target.database.engine.dispose()
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def restore(site: Site, folder: Path) -> None:
    if not (folder / "taggant.db").is_file():
        raise InvalidInput(f"{folder} is not a backup")
    _copy(_embedded(folder), site)


def _embedded(folder: Path) -> Site:
    # Without validation, which would read this deployment's variables.
    return Site(Settings.model_construct(home=folder.absolute()))


def _refuse_unless_empty(session: Session) -> None:
    if session.scalar(select(Model.id).limit(1)) or session.scalar(select(Buyer.id).limit(1)):
        raise Conflict("this deployment has models or buyers already; restore into an empty one")


def _copy(source: Site, target: Site) -> None:
    tables = Base.metadata.sorted_tables
    with target.reading() as session:
        _refuse_unless_empty(session)
    with source.reading() as reader:
        for column in (column for table in tables for column in table.columns if column.info.get("file")):
            for digest in reader.scalars(select(column).where(column.is_not(None)).distinct()).all():
                target.files.put(source.files.get(digest))
        with target.writing() as writer:
            _refuse_unless_empty(writer)
            for table in reversed(tables):
                writer.execute(delete(table))
            for table in tables:
                for rows in (
                    reader.execute(select(table).execution_options(yield_per=ROWS_AT_ONCE)).mappings().partitions()
                ):
                    for row in rows if table is StoredSecret.__table__ else ():
                        if sha256(row["safetensors"]) != row["sha256"]:
                            raise Damaged(f"the secret of copy {row['copy_id']} is damaged, so keep your older backups")
                    writer.execute(insert(table), [dict(row) for row in rows])
