"""The job that scores a case against every ready copy of its model."""

import dataclasses
import io
from functools import cache
from importlib.metadata import version

import numpy as np
from sqlalchemy import select

from taggant import tracing
from taggant.errors import Damaged
from taggant.inputs.images import image_for
from taggant.progress import Progress
from taggant.store.tables import Attempt, Copy, Model, StoredExhibit

from ..core import jobs, journal
from ..core.site import Site
from ..selling.downloads import may_have_been_handed_over
from ..selling.loaded import recipe_of
from .line_up import LineUp, line_up_of


def trace_attempt(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        attempt = session.get_one(Attempt, held.job_id)
        model, stored = attempt.case.model, attempt.case.exhibits[: attempt.exhibit_count]
        victims = select(Copy.id).where(Copy.model_id == model.id, Copy.buyer_id.in_(attempt.victim_ids))
        victim_copies = set(session.scalars(victims))
    recipe, line_up = recipe_of(site, model), line_up_of(site, model)
    if not line_up.copy_ids:
        raise Damaged("every secret of this model is damaged; restore a backup")
    positions = [line_up.copy_ids.index(copy_id) for copy_id in victim_copies.intersection(line_up.copy_ids)]

    def traced(exhibits: list[tracing.Exhibit]) -> tracing.Trace:
        return tracing.trace(recipe, exhibits, line_up.keyring, model.level, positions, attempt.number)

    exhibits = [_decoded(site, model, exhibit) for exhibit in stored]
    result = blind = traced(exhibits)
    if any(exhibit.original is not None for exhibit in exhibits):
        progress(0.5)
        blind = traced([dataclasses.replace(exhibit, original=None) for exhibit in exhibits])

    with site.storing(_score_sheet(line_up, result, blind)) as (session, (scores_file,)):
        jobs.finish(site, session, held)
        attempt = session.get_one(Attempt, held.job_id)
        suspects = [session.get_one(Copy, line_up.copy_ids[position]) for position in result.named]
        # A buyer who never had the file cannot have attacked it. Somebody else has that secret.
        attempt.named = [copy.id for copy in suspects if may_have_been_handed_over(copy)]
        attempt.never_downloaded = [copy.id for copy in suspects if copy.id not in attempt.named]
        attempt.unconfirmed = [
            copy.id for copy in suspects if copy.id in attempt.named and not copy.first_downloaded_at
        ]
        attempt.verdict = "inconclusive" if suspects and not attempt.named else result.verdict
        attempt.candidates, attempt.damaged = len(line_up.copy_ids), line_up.damaged
        attempt.scores_file, attempt.scoring, attempt.versions = scores_file, recipe.scoring, _versions()
        details = {"attempt": attempt.number, "verdict": attempt.verdict, "scores": scores_file}
        journal.record(session, attempt.asked_by, "case traced", attempt.case_id, **details)


def _decoded(site: Site, model: Model, exhibit: StoredExhibit) -> tracing.Exhibit:
    image, original = (
        image_for(model.classifier_spec, site.files.get(digest), exhibit.file_name)[0] if digest else None
        for digest in (exhibit.sha256, exhibit.original_sha256)
    )
    assert image is not None
    return tracing.Exhibit(image, exhibit.true_label, exhibit.attacked_label, original)


def _score_sheet(line_up: LineUp, result: tracing.Trace, blind: tracing.Trace) -> bytes:
    """Every candidate's figures in the order of the ranking, as an .npz."""
    columns = {
        "dol": result.scores.dol,
        "score": result.scores.score,
        "p_value": result.scores.p_value,
        "p_case": result.p_case,
        "score_without_original": blind.scores.score,
        "p_case_without_original": blind.p_case,
    }
    order, file = np.array(result.ranking), io.BytesIO()
    figures = {name: values.numpy()[order] for name, values in columns.items() if values is not None}
    np.savez(file, allow_pickle=False, copy_id=np.array(line_up.copy_ids, "S")[order], **figures)
    return file.getvalue()


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("taggant", "torch", "numpy", "pillow")}
