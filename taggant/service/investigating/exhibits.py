"""The stored exhibits of an attempt, and their bytes."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from sqlalchemy import ColumnElement, Select, or_, select

from taggant.inputs.archives import read_member
from taggant.store.tables import StoredExhibit

from ..core.site import Site

Reader = Callable[[StoredExhibit], bytes]


def held_at(case_id: str, attempt: int) -> tuple[ColumnElement[bool], ...]:
    is_not_ended = or_(StoredExhibit.until.is_(None), StoredExhibit.until > attempt)
    return StoredExhibit.case_id == case_id, StoredExhibit.since <= attempt, is_not_ended


def exhibits_at(case_id: str, attempt: int) -> Select[StoredExhibit]:
    return select(StoredExhibit).where(*held_at(case_id, attempt)).order_by(StoredExhibit.number)


@contextmanager
def reading_exhibits(site: Site) -> Iterator[Reader]:
    """Each archive is opened once."""
    with ExitStack() as opened:
        archive = cache(lambda digest: opened.enter_context(zipfile.ZipFile(site.files.path(digest))))
        yield (
            lambda each: (
                site.files.get(each.file) if each.member is None else read_member(archive(each.file), each.member)
            )
        )
