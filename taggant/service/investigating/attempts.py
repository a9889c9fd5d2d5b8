"""The job that scores a case against every ready copy of every version of its model."""

import io
from collections.abc import Callable
from functools import cache
from importlib.metadata import version

import numpy as np
from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from taggant.errors import Damaged
from taggant.inputs.readings import RESIZED
from taggant.progress import Progress, part_of
from taggant.store.tables import Attempt, Copy, Model, StoredExhibit
from taggant.tracing import RECIPES

from ..core import jobs, journal
from ..core.site import Site
from ..selling.downloads import may_have_been_handed_over
from ..selling.versions import versions_of
from .details import Details
from .exhibits import held_at
from .image_scoring import score_images
from .leak_scoring import score_answers, score_file
from .line_up import LineUp, line_up_of
from .remembering import dump_questions
from .scored import Part, Scored

# A trace that is expected to take longer is left to a worker.
REQUEST_SECONDS = 20
SCORERS: dict[str, Callable[[Site, Part, Progress], Scored]] = {
    "images": score_images,
    "file": score_file,
    "probes": score_answers,
}


def versions_tried(session: Session, model: Model, kind: str) -> list[Model]:
    """The case's own comes first, and says how the files were read. Probes tell nothing of any other."""
    return [model] if kind == "probes" else sorted(versions_of(session, model), key=lambda each: each is not model)


def still_holds(attempt: Attempt, model: Model, sold: int) -> bool:
    """Whether tracing the same evidence again would give nothing new."""
    is_current = (attempt.candidates, attempt.scoring) == (sold, RECIPES[model.recipe].scoring)
    return attempt.status in jobs.UNFINISHED or (attempt.status == "ready" and is_current)


def trace_attempt(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        attempt = session.get_one(Attempt, held.job_id)
        case, model = attempt.case, attempt.case.model
        versions = versions_tried(session, model, case.kind)
        # An attempt that failed, or only made probes, showed nothing and so is not paid for.
        earlier = case.attempts[: attempt.number - 1]
        tries = 1 + sum(each.status != "failed" and each.exhibit_count > 0 for each in earlier)
    line_ups = {each: line_up_of(site, each) for each in versions}
    sold = {each: line_up for each, line_up in line_ups.items() if line_up.copy_ids}
    if not (candidates := sum(len(each.copy_ids) for each in sold.values())):
        raise Damaged("every secret of this model is damaged; restore a backup")
    parts = [Part(attempt, each, line_up, tries, candidates - len(line_up.copy_ids)) for each, line_up in sold.items()]
    scored = [SCORERS[case.kind](site, part, part_of(progress, place, len(parts))) for place, part in enumerate(parts)]
    details, verdicts = _joined(scored), {each.verdict for each in scored}
    questions = {version.id: each.question for version, each in zip(sold, scored, strict=True) if each.question}
    sheet = _score_sheet(list(map(_columns, sold.values(), scored)))
    files = [sheet, details.model_dump_json().encode(), dump_questions(questions)]

    with site.storing(*files) as (session, digests):
        jobs.finish(site, session, held)
        attempt = session.get_one(Attempt, held.job_id)
        suspects = [session.get_one(Copy, copy_id) for copy_id in details.carriers]
        # A buyer who never had the file cannot have attacked it. Somebody else has that secret.
        attempt.named = [copy.id for copy in suspects if may_have_been_handed_over(copy)]
        attempt.never_downloaded = [copy.id for copy in suspects if copy.id not in attempt.named]
        attempt.unconfirmed = [
            copy.id for copy in suspects if copy.id in attempt.named and not copy.first_downloaded_at
        ]
        attempt.verdict = "identified" if attempt.named else "inconclusive"
        attempt.verdict = "not_adversarial" if verdicts == {"not_adversarial"} else attempt.verdict
        attempt.candidates = candidates
        attempt.damaged = [copy_id for each in line_ups.values() for copy_id in each.damaged]
        attempt.scores_file, attempt.details_file, attempt.question_file = digests
        attempt.scoring, attempt.versions = RECIPES[model.recipe].scoring, _libraries()
        attempt.turn = 1 + (session.scalar(select(func.max(Attempt.turn))) or 0)
        if resized := [number for number, readings in details.readings.items() if readings[0] == RESIZED]:
            own = update(StoredExhibit).where(
                *held_at(attempt.case_id, attempt.number), StoredExhibit.number.in_(resized)
            )
            session.execute(own.values(resized=True))
        facts = {"attempt": attempt.number, "verdict": attempt.verdict, "scores": attempt.scores_file}
        journal.record(session, attempt.asked_by, "case traced", attempt.case_id, **facts)


def _joined(scored: list[Scored]) -> Details:
    parts = [each.details for each in scored]
    carriers = {copy_id: numbers for each in parts for copy_id, numbers in each.carriers.items()}
    harmless = [set(each.details.harmless) for each in scored if each.has_testimony]
    joined = {
        "carriers": carriers,
        "terms": {copy_id: terms for each in parts for copy_id, terms in each.terms.items()},
        "victims": [copy_id for each in parts for copy_id in each.victims],
        "fitting": max((each.fitting for each in parts if each.fitting), default=None),
        "harmless": sorted(set.intersection(*harmless)) if harmless else [],
    }
    return parts[0].model_copy(update=joined | ({"doubted": []} if carriers else {}))


def _score_sheet(parts: list[dict[str, np.ndarray]]) -> bytes:
    """Every candidate's figures in the order of the ranking, as an .npz."""
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order, file = np.lexsort((-columns["score"], columns.pop("is_victim"))), io.BytesIO()
    np.savez(file, allow_pickle=False, **{name: values[order] for name, values in columns.items()})
    return file.getvalue()


def _columns(line_up: LineUp, scored: Scored) -> dict[str, np.ndarray]:
    columns = {name: values.numpy() for name, values in scored.figures.items() if values is not None}
    copy_ids = np.array(line_up.copy_ids, "S")
    return columns | {"copy_id": copy_ids, "is_victim": np.isin(copy_ids, np.array(scored.details.victims, "S"))}


@cache
def _libraries() -> dict[str, str]:
    return {name: version(name) for name in ("taggant", "torch", "numpy", "pillow")}
