"""Handing out copies, and the record of who has had one. Only a buyer who may have had its file is ever named."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from taggant.errors import Conflict, Forbidden, NotFound
from taggant.options import TORCHSCRIPT, CopyFormat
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


def file_of(site: Site, actor: Actor, copy_id: str, format: CopyFormat = TORCHSCRIPT) -> CopyFile:
    """The checked file. The caller records what it sends."""
    with site.reading() as session:
        copy = visible_copy(session, actor, copy_id)
    if copy.buyer.suspended:
        raise Forbidden("this buyer is suspended")
    if copy.replaced_at:
        raise Conflict("this copy has been replaced; download the new one")
    if (file := ready(copy).files.get(format)) is None:
        raise NotFound(f"this model is not offered as {format}, only as {' and '.join(copy.files)}")
    return CopyFile(site.files.path(file["sha256"]), was_downloaded=copy.first_downloaded_at is not None, **file)


def record_sending(
    site: Site, actor: Actor, copy_id: str, start: int, end: int, format: CopyFormat = TORCHSCRIPT
) -> None:
    """Call this before those bytes go out, so that no crash hides them. Once all have, that is a download."""
    with site.writing() as session:
        copy = visible_copy(session, actor, copy_id)
        spans = joined([*copy.sent_spans.get(format, ()), [start, end]])
        if spans == [[0, copy.files[format]["size"]]]:
            copy.first_downloaded_at, spans = copy.first_downloaded_at or now(), []
            journal.record(session, actor.name, "copy downloaded", copy.id, format=format)
        copy.sent_spans = copy.sent_spans | {format: spans}


def may_have_been_handed_over(copy: Copy) -> bool:
    # Otherwise a buyer could stay off the record by guessing the last few bytes, or by piecing formats together.
    shares = (
        (end - start) / copy.files[format]["size"] for format, spans in copy.sent_spans.items() for start, end in spans
    )
    return copy.first_downloaded_at is not None or copy.downloads_unknown or sum(shares) >= 0.5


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
