"""Names, and finding and paging records."""

import unicodedata
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import Conflict, InvalidInput, NotFound
from taggant.store.tables import Base, Buyer, Model
from taggant.text import caseless, is_fit, name_key

from .views import Page

Record = TypeVar("Record", bound=Base)
PAGE = 100


def clean_name(name: str, what: str = "name") -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not name_key(name) or len(name) > limits.NAME_LENGTH:
        raise InvalidInput(f"the {what} must have 1 to {limits.NAME_LENGTH} characters")
    if not is_fit(name):
        raise InvalidInput(f"the {what} holds a control character")
    return name


def find(session: Session, table: type[Record], reference: str) -> Record:
    """By id or, where records have unique names, by name."""
    kind, record = table.__name__.lower(), None
    if not reference.strip():
        raise NotFound(f"the {kind}'s name or id is empty")
    if is_fit(reference):
        record = session.get(table, reference)
        # Format 1 allowed twins, whose keys still hold what tells them apart.
        for key in dict.fromkeys([caseless(reference), name_key(reference)]) if hasattr(table, "name_key") else ():
            record = record or session.scalar(select(table).filter_by(name_key=key))
    if record is None:
        raise NotFound(f"there is no {kind} {reference[: limits.NAME_LENGTH]!r}")
    return record


def rename(session: Session, record: Model | Buyer, name: str) -> None:
    name = clean_name(name)
    if name_key(name) != name_key(record.name):
        if taken := session.scalar(select(type(record).name).filter_by(name_key=name_key(name))):
            raise Conflict(f"there is a {type(record).__name__.lower()} called {taken!r} already")
        record.name_key = name_key(name)
    record.name = name


def paged(
    session: Session, query: Select[*tuple[Any, ...]], view: Callable[..., Any], offset: int, limit: int
) -> Page[Any]:
    total = session.scalar(select(func.count()).select_from(query.order_by(None).subquery()))
    items = [view(*row) for row in session.execute(query.offset(offset).limit(limit))]
    return Page(items=items, total=total or 0, offset=offset, limit=limit)
