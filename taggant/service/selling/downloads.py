"""Handing out copies, and the record of who has had one. Only a buyer who may have had its file is ever named."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from taggant.errors import Forbidden
from taggant.store.tables import Copy, now

from ..core import journal
from ..core.site import Site
from ..core.views import Actor
from .copies import ready, visible_copy

# Beyond this many, the two nearest are joined.
MOST_SPANS = 64


@dataclass(frozen=True)
class CopyFile:
    path: Path
    sha256: str
    size: int
    was_downloaded: bool


def file_of(site: Site, actor: Actor, copy_id: str) -> CopyFile:
    """The checked file. The caller records what it sends."""
    with site.reading() as session:
        copy = visible_copy(session, actor, copy_id)
    if copy.buyer.suspended:
        raise Forbidden("this buyer is suspended")
    digest = ready(copy).sha256 or ""
    return CopyFile(site.files.path(digest), digest, copy.size or 0, copy.first_downloaded_at is not None)


def record_sending(site: Site, actor: Actor, copy_id: str, start: int, end: int) -> None:
    """Call this before those bytes go out, so that no crash hides them. Once all have, that is a download."""
    with site.writing() as session:
        copy = visible_copy(session, actor, copy_id)
        copy.sent_spans = joined([*copy.sent_spans, [start, end]])
        if copy.sent_spans == [[0, copy.size]]:
            copy.first_downloaded_at, copy.sent_spans = copy.first_downloaded_at or now(), []
            journal.record(session, actor.name, "copy downloaded", copy.id)


def may_have_been_handed_over(copy: Copy) -> bool:
    # Otherwise a buyer could stay off the record by guessing the last few bytes.
    is_mostly_sent = 2 * sum(end - start for start, end in copy.sent_spans) >= (copy.size or 1)
    return copy.first_downloaded_at is not None or copy.downloads_unknown or is_mostly_sent


def joined(spans: list[list[int]]) -> list[list[int]]:
    """In order and apart, covering at least the same bytes."""
    result: list[list[int]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1][1] = max(result[-1][1], end)
        else:
            result.append([start, end])
    if len(result) <= MOST_SPANS:
        return result
    left, right = min(pairwise(result), key=lambda pair: pair[1][0] - pair[0][1])
    return joined([*result, [left[1], right[0]]])
