"""Names, and attempt and paging records."""

import unicodedata
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import InvalidInput, NotFound
from taggant.store.tables import Base
from taggant.text import is_fit

from .views import Page

Record = TypeVar("Record", bound=Base)
PAGE = 100


def clean_name(name: str, what: str = "name") -> str:
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not 0 < len(name) <= limits.NAME_LENGTH:
        raise InvalidInput(f"the {what} must have 1 to {limits.NAME_LENGTH} characters")
    if not is_fit(name):
        raise InvalidInput(f"the {what} holds a control character")
    return name


def name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find(session: Session, table: type[Record], reference: str) -> Record:
    """By id or, where records have unique names, by name."""
    kind, record = table.__name__.lower(), None
    if not reference.strip():
        raise NotFound(f"the {kind}'s name or id is empty")
    if is_fit(reference):
        record = session.get(table, reference)
        if record is None and hasattr(table, "name_key"):
            record = session.scalar(select(table).filter_by(name_key=name_key(reference)))
    if record is None:
        raise NotFound(f"there is no {kind} {reference[: limits.NAME_LENGTH]!r}")
    return record


def paged(
    session: Session, query: Select[*tuple[Any, ...]], view: Callable[..., Any], offset: int, limit: int
) -> Page[Any]:
    total = session.scalar(select(func.count()).select_from(query.order_by(None).subquery()))
    items = [view(*row) for row in session.execute(query.offset(offset).limit(limit))]
    return Page(items=items, total=total or 0, offset=offset, limit=limit)
