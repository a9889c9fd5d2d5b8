"""Remove what a killed or failed process left behind."""

import time
from dataclasses import dataclass

from taggant.errors import Conflict
from taggant.files import remove_partials, untouched_since
from taggant.store.tables import has_business, referenced_files

from ..core.site import UNCOMMITTED, Site

# Anything younger may still be on its way to a commit.
GRACE_SECONDS = 3600


@dataclass(frozen=True)
class Tidied:
    partial_files: int
    unused_files: int


def tidy(site: Site, unknown_too: bool = False) -> Tidied:
    """By default only files that this home stored and then abandoned.

    Any other file without a row may belong to records that this database has lost, or to another deployment.
    """
    before = time.time() - GRACE_SECONDS
    folders = (site.settings.home, site.settings.scratch, *site.files.root.glob("??"))
    partials = sum(remove_partials(folder, before) for folder in folders)
    marks = [mark for mark in site.settings.scratch.glob(f"{UNCOMMITTED}*") if untouched_since(mark, before)]
    suspects = {mark.name.removeprefix(UNCOMMITTED) for mark in marks}
    if unknown_too:
        suspects |= site.files.digests()
    with site.reading() as session:
        if unknown_too and not has_business(session):
            raise Conflict("this database has no models or buyers, so it may not be the one that the files belong to")
        unused = suspects and suspects - referenced_files(session)
    removed = sum(site.files.remove(digest, unless_since=before) for digest in unused)
    for mark in marks:
        mark.unlink(missing_ok=True)
    return Tidied(partials, removed)


def count_unknown_files(site: Site) -> int:
    stored = site.files.digests()
    with site.reading() as session:
        return len(stored - referenced_files(session))
