"""The job that scores a case against every ready copy of every version of its model."""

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
from taggant.progress import Progress, part_of
from taggant.store.tables import Attempt, Case, Copy, Model, StoredExhibit
from taggant.tracing.truth import unlikely_labels
from taggant.tracing.verdict import ask, rounds_of

from ..core import jobs, journal
from ..core.site import Site
from ..selling.downloads import may_have_been_handed_over
from ..selling.loaded import recipe_of
from ..selling.versions import versions_of
from .decoding import file_of, labels_between
from .details import Details
from .exhibits import exhibits_at, held_at, reading_exhibits
from .line_up import LineUp, line_up_of
from .remembering import dump_questions, memory_of

# Only so many labels of a case are checked for slips.
LABELS_CHECKED = 100


@dataclasses.dataclass(frozen=True)
class _Scored:
    """One version's part of an attempt."""

    line_up: LineUp
    result: tracing.Trace
    details: Details


def trace_attempt(site: Site, held: jobs.Claim, progress: Progress) -> None:
    with site.reading() as session:
        attempt = session.get_one(Attempt, held.job_id)
        model = attempt.case.model
        # The case's own version comes first, and says how the files were read.
        versions = sorted(versions_of(session, model), key=lambda each: each is not model)
        # An attempt that failed showed nothing, and so is not paid for.
        tries = 1 + sum(each.number < attempt.number and each.status != "failed" for each in attempt.case.attempts)
    line_ups = {each: line_up_of(site, each) for each in versions}
    sold = [each for each in versions if line_ups[each].copy_ids]
    if not (candidates := sum(len(each.copy_ids) for each in line_ups.values())):
        raise Damaged("every secret of this model is damaged; restore a backup")
    parts = {
        each.id: _score(site, attempt, each, line_ups[each], tries, candidates, part_of(progress, number, len(sold)))
        for number, each in enumerate(sold)
    }
    scored = list(parts.values())
    details, verdicts = _joined(scored), {each.result.verdict for each in scored}
    questions = dump_questions({model_id: each.result.question for model_id, each in parts.items()})
    files = [_score_sheet(scored), details.model_dump_json().encode(), questions]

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
        attempt.scoring, attempt.versions = tracing.RECIPES[model.recipe].scoring, _libraries()
        attempt.turn = 1 + (session.scalar(select(func.max(Attempt.turn))) or 0)
        if resized := [number for number, readings in details.readings.items() if readings[0] == RESIZED]:
            own = update(StoredExhibit).where(
                *held_at(attempt.case_id, attempt.number), StoredExhibit.number.in_(resized)
            )
            session.execute(own.values(resized=True))
        facts = {"attempt": attempt.number, "verdict": attempt.verdict, "scores": attempt.scores_file}
        journal.record(session, attempt.asked_by, "case traced", attempt.case_id, **facts)


def _score(
    site: Site, attempt: Attempt, model: Model, line_up: LineUp, tries: int, candidates: int, progress: Progress
) -> _Scored:
    recipe = recipe_of(site, model)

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
            other_candidates=candidates - len(line_up.copy_ids),
            progress=progress,
        )
        return _Scored(line_up, result, _details(recipe, exhibits, line_up, result))


@contextmanager
def _evidence(
    site: Site, model: Model, attempt: Attempt, line_up: LineUp
) -> Iterator[tuple[DecodedExhibits, list[int]]]:
    """The exhibits, and the victims' places on the keyring."""
    with site.reading() as session:
        stored = session.scalars(exhibits_at(attempt.case_id, attempt.number)).all()
        labels = labels_between(session.get_one(Case, attempt.case_id).model, model)
    victims = {place for buyer in attempt.victim_ids for place in line_up.positions.get(buyer, {}).values()}
    # A buyer where images were found may still run a copy that was replaced.
    for buyer in {each.found_at for each in stored if each.found_at}:
        victims |= {place for place in line_up.positions.get(buyer, {}).values() if place != line_up.latest(buyer)}
    with reading_exhibits(site) as read:
        files = (file_of(site, read, each, labels, line_up.latest(each.found_at)) for each in stored)
        yield DecodedExhibits(model.classifier_spec, files), sorted(victims)


def _joined(scored: list[_Scored]) -> Details:
    parts = [each.details for each in scored]
    carriers = {copy_id: numbers for each in parts for copy_id, numbers in each.carriers.items()}
    harmless = [set(each.details.harmless) for each in scored if each.result.scores.testimony]
    joined = {
        "carriers": carriers,
        "terms": {copy_id: terms for each in parts for copy_id, terms in each.terms.items()},
        "victims": [copy_id for each in parts for copy_id in each.victims],
        "harmless": sorted(set.intersection(*harmless)) if harmless else [],
    }
    return parts[0].model_copy(update=joined | ({"doubted": []} if carriers else {}))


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
        cut_to_8_bits=exhibits.cut_to_8_bits,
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


def _score_sheet(scored: list[_Scored]) -> bytes:
    """Every candidate's figures in the order of the ranking, as an .npz."""
    parts = [_columns(each.line_up, each.result) for each in scored]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    order, file = np.lexsort((-columns["score"], columns.pop("is_victim"))), io.BytesIO()
    np.savez(file, allow_pickle=False, **{name: values[order] for name, values in columns.items()})
    return file.getvalue()


def _columns(line_up: LineUp, result: tracing.Trace) -> dict[str, np.ndarray]:
    figures = {
        "dol": result.scores.dol,
        "score": result.scores.score,
        "p_value": result.scores.p_value,
        "p_case": result.p_case,
        "score_without_original": (result.scores.without_originals or result.scores).score,
        "p_case_without_original": result.p_case_without_originals,
    }
    is_victim = np.isin(np.arange(len(line_up.copy_ids)), list(result.victims))
    columns = {name: values.numpy() for name, values in figures.items() if values is not None}
    return columns | {"copy_id": np.array(line_up.copy_ids, "S"), "is_victim": is_victim}


@cache
def _libraries() -> dict[str, str]:
    return {name: version(name) for name in ("taggant", "torch", "numpy", "pillow")}
