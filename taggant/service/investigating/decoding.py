"""Stored exhibits as one version of a model takes them."""

from functools import partial

from taggant.inputs.exhibits import ExhibitFile
from taggant.inputs.labels import plain
from taggant.store.tables import Model, StoredExhibit

from ..core.site import Site
from .exhibits import Reader


def file_of(
    site: Site,
    read: Reader,
    exhibit: StoredExhibit,
    labels: dict[int, int] | None = None,
    found_at: int | None = None,
) -> ExhibitFile:
    """`labels` come from `labels_between`, and `found_at` is a place on the keyring."""
    stated = exhibit.true_label, exhibit.attacked_label
    true_label, attacked_label = (
        stated if labels is None else (labels.get(-1 if each is None else each) for each in stated)
    )
    return ExhibitFile(
        exhibit.number,
        exhibit.file_name,
        partial(read, exhibit),
        partial(site.files.get, exhibit.original_sha256) if exhibit.original_sha256 else None,
        true_label,
        attacked_label,
        found_at,
        exhibit.box,
    )


def labels_between(opened_on: Model, version: Model) -> dict[int, int]:
    """A case's labels as another version's, by name. One that it lacks, or that is ambiguous, counts as not given."""
    ours, theirs = (list(map(plain, each.spec["class_names"])) for each in (opened_on, version))
    if ours == theirs:
        return {index: index for index in range(len(ours))}
    return {index: theirs.index(name) for index, name in enumerate(ours) if ours.count(name) == theirs.count(name) == 1}
