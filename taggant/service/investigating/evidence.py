"""Open a case, add to it or correct it. Each is a new attempt, and everything is checked before anything is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlalchemy import func, insert, select, update
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import Conflict, InvalidInput, TooLarge
from taggant.inputs.readings import readings_of
from taggant.progress import Progress, no_progress
from taggant.store.tables import Attempt, Buyer, Case, Copy, Model, StoredExhibit, new_id

from ..core import jobs, journal
from ..core.leases import perform
from ..core.lookup import clean_name, find
from ..core.site import Site
from ..core.views import Actor
from ..selling.versions import is_sold_in_line, versions_of
from .attempts import REQUEST_SECONDS, still_holds, trace_attempt
from .exhibits import exhibits_at
from .revisions import COLUMNS, Exhibits, added_to, corrected, differences
from .statements import Correction, Statement, Upload
from .uploads import check_count, facts_in, unpacked

# The passes of the classifier that one exhibit costs.
PASSES_AN_EXHIBIT = 30


@dataclass(frozen=True)
class _Change:
    model: Model
    revise: Callable[[Exhibits, int], Exhibits]
    uploads: Sequence[Upload]
    victims: set[str]
    withdrawn_victims: set[str]


def submit(
    site: Site,
    actor: Actor,
    statements: Sequence[Statement],
    victims: Sequence[str] = (),
    *,
    model_reference: str | None = None,
    case_id: str | None = None,
    title: str | None = None,
    new_case_id: str | None = None,
    waiting: Progress | None = None,
) -> tuple[str, int]:
    """Trace a new case of a model, or a case again with more evidence. Gives its id and this attempt's number.

    A form that is sent twice with one `new_case_id` opens one case. With `waiting`, even a long trace is done here.
    """
    with site.reading() as session:
        model = find(session, Model, model_reference or "") if case_id is None else find(session, Case, case_id).model
        if model_reference is not None and find(session, Model, model_reference).line_id != model.line_id:
            raise InvalidInput(f"that case is about the model {model.name!r}")
        stated = [(each.image, facts_in(session, model, each)) for each in statements if each.image]
        victim_ids = _buyer_ids(session, victims)
    if not stated and case_id is None:
        raise InvalidInput("a case needs at least one image")
    added = []
    for image, facts in stated:
        added += unpacked(model, image, facts) if image.is_archive else [facts]
        check_count(model, len(added))
    title = clean_name(title, "title") if title else stated[0][1]["file_name"] if stated else ""
    uploads = [upload for each in statements for upload in each.uploads]
    change = _Change(model, lambda held, last: added_to(held, last, added), uploads, victim_ids, set())
    return _trace(site, actor, case_id or new_case_id or new_id(), title, change, waiting)


def correct(
    site: Site, actor: Actor, case_id: str, correction: Correction, waiting: Progress | None = None
) -> tuple[str, int]:
    statement = correction.statement
    if statement.uploads and len(correction.numbers) != 1:
        raise InvalidInput("a file replaces that of one exhibit; give its number")
    with site.reading() as session:
        model = find(session, Case, case_id).model
        facts = {"original_sha256" if name == "original" else name: None for name in correction.cleared}
        facts |= facts_in(session, model, statement)
        victims, withdrawn = (_buyer_ids(session, each) for each in (correction.victims, correction.withdrawn_victims))

    def revise(held: Exhibits, last: int) -> Exhibits:
        return corrected(held, correction.numbers, None if correction.is_withdrawal else facts)

    return _trace(site, actor, case_id, "", _Change(model, revise, statement.uploads, victims, withdrawn), waiting)


def _buyer_ids(session: Session, references: Sequence[str]) -> set[str]:
    return {find(session, Buyer, each).id for each in references if each.strip()}


def _trace(
    site: Site, actor: Actor, case_id: str, title: str, change: _Change, waiting: Progress | None
) -> tuple[str, int]:
    model = change.model
    with site.reading() as session:
        sold = session.scalar(select(func.count()).select_from(Copy).where(is_sold_in_line(model))) or 0
        seconds_an_image = sum(each.seconds_an_image for each in versions_of(session, model))
        before, after = _revised(session, case_id, change)
    _check_files(site, change, {number: facts for number, facts in after.items() if facts != before.get(number)})
    if not sold:
        raise Conflict(f"no copy of {model.name!r} is ready, so there is nobody to trace")

    with site.storing(*(upload.file for upload in change.uploads)) as (session, digests):
        # Again, since somebody else may have changed the case while the files were read.
        before, after = _revised(session, case_id, change)
        case = session.get(Case, case_id) or Case(id=case_id, model_id=model.id, title=title, opened_by=actor.name)
        last = case.attempts[-1] if case.attempts else None
        were_victims = set(last.victim_ids if last else ())
        victims = (were_victims | change.victims) - change.withdrawn_victims
        if last and (before, were_victims) == (after, victims) and still_holds(last, model, sold):
            return case.id, last.number
        attempt = Attempt(
            id=new_id(),
            number=len(case.attempts) + 1,
            exhibit_count=len(after),
            victim_ids=sorted(victims),
            asked_by=actor.name,
            is_guarded=actor.role != "admin",
            changes=differences(before, after, were_victims, victims, model.spec["class_names"]) if last else [],
        )
        case.attempts.append(attempt)
        session.add(case)
        session.flush()
        _store_exhibits(session, attempt, before, after)
        action = (
            "evidence submitted" if all(after.get(n) == facts for n, facts in before.items()) else "evidence corrected"
        )
        journal.record(
            session, actor.name, action, case.id, attempt=attempt.number, files=digests, changes=attempt.changes
        )
        seconds = len(after) * (PASSES_AN_EXHIBIT * seconds_an_image + sold * model.offer.seconds_a_buyer)
        # Claimed in the same commit, so that no worker takes a trace that is about to be done here.
        held = jobs.enqueue(site, session, "trace", attempt.id, claimed=bool(waiting) or seconds < REQUEST_SECONDS)
    if held:
        perform(site, held, trace_attempt, waiting or no_progress)
    return case.id, attempt.number


def _revised(session: Session, case_id: str, change: _Change) -> tuple[Exhibits, Exhibits]:
    """The case's exhibits as they are, and as they would be."""
    case, model = session.get(Case, case_id), change.model
    if case and case.kind != "images":
        raise InvalidInput("that case is about a leaked model, and holds no suspect images")
    if case and case.closed:
        raise Conflict("this case is closed; reopen it first")
    if case and case.model_id != model.id:
        raise InvalidInput(f"that case is about the model {case.model.name!r}")
    columns = [getattr(StoredExhibit, name) for name in ("number", *COLUMNS)]
    rows = session.execute(exhibits_at(case_id, len(case.attempts) if case else 0).with_only_columns(*columns))
    before = {number: dict(zip(COLUMNS, values, strict=True)) for number, *values in rows}
    last = session.scalar(select(func.max(StoredExhibit.number)).filter_by(case_id=case_id))
    after = change.revise(before, last or 0)
    if not after:
        raise InvalidInput("a case needs at least one image; close it instead")
    check_count(model, len(after))
    if len({facts["found_at"] for facts in after.values()}) > limits.DEPLOYMENTS_IN_A_CASE:
        raise TooLarge(f"a case holds images from at most {limits.DEPLOYMENTS_IN_A_CASE} deployments")
    for facts in after.values():
        if facts["true_label"] is None and model.offer.needs_labels:
            raise InvalidInput(f"{facts['file_name']}: the recipe `{model.recipe}` needs its true label")
        if facts["true_label"] is not None and facts["true_label"] == facts["attacked_label"]:
            raise InvalidInput(f"{facts['file_name']}: the attacked label is the same as the true label")
    return before, after


def _check_files(site: Site, change: _Change, exhibits: Exhibits) -> None:
    """An image in an archive is read by the trace itself, which lists those that it cannot read."""
    uploads, spec = {upload.sha256: upload for upload in change.uploads}, change.model.classifier_spec
    for facts in exhibits.values():
        name, file, original = facts["file_name"], facts["file"], facts["original_sha256"]
        if facts["member"] is None:
            readings_of(spec, uploads[file].read() if file in uploads else site.files.get(file), name, facts["box"])
        if original in uploads:
            readings_of(spec, uploads[original].read(), f"the original of {name}")


def _store_exhibits(session: Session, attempt: Attempt, before: Exhibits, after: Exhibits) -> None:
    if ended := [number for number, facts in before.items() if after.get(number) != facts]:
        held = update(StoredExhibit).filter_by(case_id=attempt.case_id, until=None)
        session.execute(held.where(StoredExhibit.number.in_(ended)).values(until=attempt.number))
    own = {"case_id": attempt.case_id, "since": attempt.number}
    if begun := [own | facts | {"number": number} for number, facts in after.items() if before.get(number) != facts]:
        session.execute(insert(StoredExhibit).execution_options(render_nulls=True), begun)
