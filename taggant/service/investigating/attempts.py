"""The job that scores a case against every ready copy of its model."""

import dataclasses
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from sqlalchemy import func, select, update

from taggant import tracing
from taggant.errors import Damaged, InvalidInput
from taggant.inputs.exhibits import DecodedExhibits
from taggant.inputs.readings import RESIZED
from taggant.progress import Progress
from taggant.store.tables import Attempt, Copy, Model, StoredExhibit
from taggant.tracing.truth import unlikely_labels
from taggant.tracing.verdict import ask, rounds_of

from ..core import jobs, journal
from ..core.site import Site
from ..selling.downloads import may_have_been_handed_over
from ..selling.loaded import recipe_of
from .decoding import file_of
from .details import Details
from .exhibits import exhibits_at, held_at, reading_exhibits
from .line_up import LineUp, line_up_of
from .remembering import memory_of

# Only so many labels of a case are checked for slips.
LABELS_CHECKED = 100


def trace_attempt(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        attempt = session.get_one(Attempt, held.job_id)
        model = attempt.case.model
        # An attempt that failed showed nothing, and so is not paid for.
        tries = 1 + sum(each.number < attempt.number and each.status != "failed" for each in attempt.case.attempts)
    recipe, line_up = recipe_of(site, model), line_up_of(site, model)
    if not line_up.copy_ids:
        raise Damaged("every secret of this model is damaged; restore a backup")

    def ask_again(earlier: Attempt) -> tracing.Question:
        with _evidence(site, model, earlier, line_up) as (exhibits, victims):
            return ask(recipe, exhibits, line_up.keyring, victims, earlier.number, earlier.is_guarded)[0]

    memory = memory_of(site, model, ask_again) if model.offer.has_p_values else None
    with _evidence(site, model, attempt, line_up) as (exhibits, victims):
        if not exhibits:
            raise InvalidInput(f"none of the images can be read: {next(iter(exhibits.faults.values()))}")
        result = tracing.trace(
            recipe,
            exhibits,
            line_up.keyring,
            model.level,
            victims,
            tries,
            memory=memory,
            rejected_keys=line_up.rejected_keys,
            is_guarded=attempt.is_guarded,
            progress=progress,
        )
        details = _details(recipe, exhibits, line_up, result)
    files = [_score_sheet(line_up, result), details.model_dump_json().encode(), result.question.dump()]

    with site.storing(*files) as (session, digests):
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
        attempt.scores_file, attempt.details_file, attempt.question_file = digests
        attempt.scoring, attempt.versions = recipe.scoring, _versions()
        attempt.turn = 1 + (session.scalar(select(func.max(Attempt.turn))) or 0)
        if resized := [number for number, readings in exhibits.readings.items() if readings[0] == RESIZED]:
            own = update(StoredExhibit).where(
                *held_at(attempt.case_id, attempt.number), StoredExhibit.number.in_(resized)
            )
            session.execute(own.values(resized=True))
        facts = {"attempt": attempt.number, "verdict": attempt.verdict, "scores": attempt.scores_file}
        journal.record(session, attempt.asked_by, "case traced", attempt.case_id, **facts)


@contextmanager
def _evidence(
    site: Site, model: Model, attempt: Attempt, line_up: LineUp
) -> Iterator[tuple[DecodedExhibits, list[int]]]:
    """The exhibits, and the victims' places on the keyring."""
    with site.reading() as session:
        stored = session.scalars(exhibits_at(attempt.case_id, attempt.number)).all()
    with reading_exhibits(site) as read:
        exhibits = DecodedExhibits(
            model.classifier_spec, (file_of(site, read, each, line_up.positions) for each in stored)
        )
        yield exhibits, [line_up.positions[buyer] for buyer in attempt.victim_ids if buyer in line_up.positions]


def _details(recipe: tracing.Recipe, exhibits: DecodedExhibits, line_up: LineUp, result: tracing.Trace) -> Details:
    files, testimony = exhibits.files, result.scores.testimony
    history = {name: value for name, value in vars(result.history).items() if name != "leads_against"}
    carriers, terms = dict[str, dict[int, str]](), dict[str, dict[str, Any]]()
    for buyer in result.named:
        copy_id, match = line_up.copy_ids[buyer], result.scores.matches[buyer]
        numbered = {files[position].number: reading for position, reading in match.carriers.items()}
        carriers[copy_id] = {number: exhibits.readings[number][reading] for number, reading in numbered.items()}
        terms[copy_id] = {
            "history": history,
            "testimony": testimony and dataclasses.asdict(testimony),
            "rounds": rounds_of(recipe, line_up.rejected_keys.get(buyer, 0)),
            "is_discounted": match.is_discounted,
        }
    answers = zip(files, testimony.answers, strict=True) if testimony else ()
    return Details(
        carriers=carriers,
        readings=exhibits.readings,
        faults=exhibits.faults,
        doubted=[] if result.named else _doubted(recipe, exhibits),
        victims=[line_up.copy_ids[buyer] for buyer in result.victims],
        harmless=[file.number for file, labels in answers if set(labels) == {file.true_label}],
        terms=terms,
    )


def _doubted(recipe: tracing.Recipe, exhibits: DecodedExhibits) -> list[int]:
    labelled = [place for place, file in enumerate(exhibits.files) if file.true_label is not None][:LABELS_CHECKED]
    if not labelled:
        return []
    unlikely = unlikely_labels(recipe.run, torch.stack([exhibits[place].image for place in labelled]))
    files = (exhibits.files[place] for place in labelled)
    return [file.number for file, row in zip(files, unlikely, strict=True) if row[file.true_label]]


def _score_sheet(line_up: LineUp, result: tracing.Trace) -> bytes:
    """Every candidate's figures in the order of the ranking, as an .npz."""
    columns = {
        "dol": result.scores.dol,
        "score": result.scores.score,
        "p_value": result.scores.p_value,
        "p_case": result.p_case,
        "score_without_original": (result.scores.without_originals or result.scores).score,
        "p_case_without_original": result.p_case_without_originals,
    }
    order, file = np.array(result.ranking), io.BytesIO()
    figures = {name: values.numpy()[order] for name, values in columns.items() if values is not None}
    np.savez(file, allow_pickle=False, copy_id=np.array(line_up.copy_ids, "S")[order], **figures)
    return file.getvalue()


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in ("taggant", "torch", "numpy", "pillow")}
