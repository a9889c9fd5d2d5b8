"""Stored exhibits as pixels."""

from collections.abc import Mapping
from functools import partial

from taggant.inputs.exhibits import ExhibitFile
from taggant.store.tables import StoredExhibit

from ..core.site import Site
from .exhibits import Reader


def file_of(
    site: Site, read: Reader, exhibit: StoredExhibit, positions: Mapping[str, int] | None = None
) -> ExhibitFile:
    """`positions` gives buyers' places on the keyring."""
    return ExhibitFile(
        exhibit.number,
        exhibit.file_name,
        partial(read, exhibit),
        partial(site.files.get, exhibit.original_sha256) if exhibit.original_sha256 else None,
        exhibit.true_label,
        exhibit.attacked_label,
        (positions or {}).get(exhibit.found_at or ""),
        exhibit.box,
    )
