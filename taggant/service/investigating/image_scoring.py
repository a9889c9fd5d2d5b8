"""Score a case's suspect images against one version's copies."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from taggant import tracing
from taggant.errors import InvalidInput
from taggant.inputs.exhibits import DecodedExhibits
from taggant.progress import Progress
from taggant.store.tables import Attempt, Case, Model
from taggant.tracing.truth import unlikely_labels
from taggant.tracing.verdict import ask, rounds_of

from ..core.site import Site
from ..selling.loaded import recipe_of
from .decoding import file_of, labels_between
from .details import Details
from .exhibits import exhibits_at, reading_exhibits
from .line_up import LineUp
from .remembering import memory_of
from .scored import Part, Scored

# Only so many labels of a case are checked for slips.
LABELS_CHECKED = 100


def score_images(site: Site, part: Part, progress: Progress) -> Scored:
    attempt, model, line_up = part.attempt, part.version, part.line_up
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
            part.tries,
            memory=memory,
            rejected_keys=line_up.rejected_keys,
            is_guarded=attempt.is_guarded,
            other_candidates=part.other_candidates,
            progress=progress,
        )
        details = _details(recipe, exhibits, line_up, result)
    scores = result.scores
    figures = {
        "dol": scores.dol,
        "score": scores.score,
        "p_value": scores.p_value,
        "p_case": result.p_case,
        "score_without_original": (scores.without_originals or scores).score,
        "p_case_without_original": result.p_case_without_originals,
    }
    return Scored(result.verdict, figures, details, result.question, scores.testimony is not None)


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
