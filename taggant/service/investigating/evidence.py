"""Open a case or add to one. Every image is checked before anything is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select

from taggant import limits
from taggant.errors import Conflict, InvalidInput, TooLarge
from taggant.inputs.images import image_for
from taggant.inputs.labels import Labels
from taggant.record.signing import sha256
from taggant.store.tables import Attempt, Buyer, Case, Copy, Model, StoredExhibit, new_id
from taggant.text import is_fit

from ..core import jobs, journal
from ..core.leases import perform
from ..core.lookup import clean_name, find
from ..core.site import Site
from ..core.views import Actor
from .attempts import trace_attempt

# A trace that is expected to take longer is left to a worker.
REQUEST_SECONDS = 20
# The passes of the classifier that one exhibit costs.
PASSES_AN_EXHIBIT = 30


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes


@dataclass(frozen=True)
class Submitted:
    image: Upload
    true_label: str
    attacked_label: str | None = None
    original: Upload | None = None


def pair_with_labels(
    images: Sequence[Upload], true_labels: Sequence[str], attacked: Sequence[str], originals: Sequence[Upload]
) -> list[Submitted]:
    """Pair repeated fields. One label may stand for all the images, and an empty entry means none."""
    if len(images) > limits.IMAGES_IN_A_CASE:
        raise TooLarge(f"a case holds at most {limits.IMAGES_IN_A_CASE} images")

    def spread(values: Sequence[Any], what: str, counts: tuple[int, ...]) -> Sequence[Any]:
        if len(values) not in (*counts, len(images)):
            raise InvalidInput(f"there are {len(images)} images and {len(values)} {what}; give one for each")
        return values if len(values) == len(images) else [values[0] if values else None] * len(images)

    columns = spread(true_labels, "true labels", (1,)), spread(attacked, "attacked labels", (0, 1))
    return [
        Submitted(image, true, attacked_label or None, original if original and original.data else None)
        for image, true, attacked_label, original in zip(
            images, *columns, spread(originals, "originals", (0,)), strict=True
        )
    ]


def submit(
    site: Site,
    actor: Actor,
    submitted: Sequence[Submitted],
    victims: Sequence[str] = (),
    *,
    model_reference: str | None = None,
    case_id: str | None = None,
    title: str | None = None,
    wait: bool = False,
) -> tuple[str, int]:
    """Trace a new case of a model, or a case again with more evidence. Gives its id and this attempt's number."""
    with site.reading() as session:
        model = (
            find(session, Case, case_id).model if case_id is not None else find(session, Model, model_reference or "")
        )
        if model_reference is not None and find(session, Model, model_reference) is not model:
            raise InvalidInput(f"that case is about the model {model.name!r}")
        victim_ids = {find(session, Buyer, victim).id for victim in victims if victim.strip()}
        sold = session.scalar(select(func.count()).select_from(Copy).filter_by(model_id=model.id, status="ready")) or 0
    if not submitted and not case_id:
        raise InvalidInput("a case needs at least one image")
    exhibits = [_checked(model, each) for each in submitted]
    title = clean_name(title, "title") if title else exhibits[0].file_name if exhibits else ""
    if not sold:
        raise Conflict(f"no copy of {model.name!r} is ready, so there is nobody to trace")
    for exhibit, each in zip(exhibits, submitted, strict=True):
        exhibit.sha256 = sha256(each.image.data)
        exhibit.original_sha256 = sha256(each.original.data) if each.original else None

    files = [upload.data for each in submitted for upload in (each.image, each.original) if upload]
    with site.storing(*files) as (session, _):
        case = (
            find(session, Case, case_id)
            if case_id
            else Case(id=new_id(), model_id=model.id, title=title, opened_by=actor.name)
        )
        if len(case.exhibits) + len(exhibits) > limits.IMAGES_IN_A_CASE:
            raise TooLarge(f"a case holds at most {limits.IMAGES_IN_A_CASE} images")
        for exhibit in exhibits:
            exhibit.number = len(case.exhibits) + 1
            case.exhibits.append(exhibit)
        attempt = Attempt(
            id=new_id(),
            number=len(case.attempts) + 1,
            exhibit_count=len(case.exhibits),
            victim_ids=sorted(victim_ids.union(*(earlier.victim_ids for earlier in case.attempts))),
            asked_by=actor.name,
        )
        case.attempts.append(attempt)
        session.add(case)
        hashes = [[exhibit.sha256, exhibit.original_sha256] for exhibit in exhibits]
        journal.record(session, actor.name, "evidence submitted", case.id, attempt=attempt.number, files=hashes)
        seconds = len(case.exhibits) * (PASSES_AN_EXHIBIT * model.seconds_an_image + sold * model.offer.seconds_a_buyer)
        # Claimed in the same commit, so that no worker takes a trace that is about to be done here.
        held = jobs.enqueue(site, session, "trace", attempt.id, claimed=wait or seconds < REQUEST_SECONDS)
    if held:
        perform(site, held, trace_attempt)
    return case.id, attempt.number


def _checked(model: Model, each: Submitted) -> StoredExhibit:
    name = "".join(filter(is_fit, each.image.name))[-limits.NAME_LENGTH :].strip() or "image"
    labels, spec = Labels(model.spec["class_names"]), model.classifier_spec
    _, resized = image_for(spec, each.image.data, name)
    if each.original:
        resized |= image_for(spec, each.original.data, f"the original of {name}")[1]
    true, attacked = (
        labels.index(each.true_label),
        labels.index(each.attacked_label) if each.attacked_label else None,
    )
    if true == attacked:
        raise InvalidInput(f"{name}: the attacked label is the same as the true label")
    return StoredExhibit(file_name=name, true_label=true, attacked_label=attacked, resized=resized)
