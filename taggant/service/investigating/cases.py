"""Find and read cases, and keep their titles, notes and states."""

from collections.abc import Iterable

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session, aliased

from taggant import limits
from taggant.errors import InvalidInput, NotFound
from taggant.store.tables import Attempt, Buyer, Case, Copy, Job, Model, Note, StoredExhibit
from taggant.text import is_fit

from ..core import journal
from ..core.lookup import PAGE, clean_name, find, paged
from ..core.search import has_word, words_in
from ..core.site import Site
from ..core.views import Actor, Page
from . import wording
from .details import Details, details_of
from .exhibits import exhibits_at
from .ranking import Ranking
from .views import CaseSummary, CaseView, ExhibitView, NoteView, Order, Verdict


def list_cases(
    site: Site,
    offset: int = 0,
    limit: int = PAGE,
    search: str = "",
    model: str | None = None,
    verdict: Verdict | None = None,
    closed: bool | None = None,
) -> Page[CaseSummary]:
    """Every word of `search` must be in the id, the title, the opener's name, a note or a file's name."""
    other = aliased(Attempt)
    latest = select(func.max(other.number)).where(other.case_id == Case.id).correlate(Case).scalar_subquery()
    query = select(Case, Attempt, Model.name).join(Attempt).join(Model).where(Attempt.number == latest)
    for word in words_in(search):
        in_files = Case.id.in_(select(StoredExhibit.case_id).where(has_word(word, StoredExhibit.file_name)))
        in_notes = Case.notes.any(has_word(word, Note.text))
        query = query.where(or_(Case.id == word, has_word(word, Case.title, Case.opened_by), in_notes, in_files))
    query = query if verdict is None else query.where(Attempt.verdict == verdict)
    query = query if closed is None else query.where(Case.closed == closed)
    with site.reading() as session:
        query = query if model is None else query.where(Case.model_id == find(session, Model, model).id)
        return paged(session, query.order_by(Case.created_at.desc(), Case.id), _summary, offset, limit)


def get_case(
    site: Site,
    actor: Actor,
    case_id: str,
    number: int | None = None,
    offset: int = 0,
    limit: int | None = PAGE,
    order: Order = "score",
) -> CaseView:
    """The latest attempt unless another is asked for. A limit of None gives the whole ranking."""
    with site.reading() as session:
        attempt = attempt_of(session, case_id, number)
        case, model, details = attempt.case, attempt.case.model, details_of(site, attempt)
        ranking, held = Ranking(site, session, actor, attempt, details), exhibits_at(case.id, attempt.number)
        exhibits = exhibit_views(session, attempt, details, session.scalars(held.limit(PAGE)))
        resized = session.scalars(held.with_only_columns(StoredExhibit.number).where(StoredExhibit.resized)).all()
        named = [session.get_one(Copy, copy_id) for copy_id in attempt.named]
        names = {copy.id: copy.buyer.name for copy in named}
        return CaseView(
            **_summary(case, attempt, model.name).model_dump(),
            attempts=len(case.attempts),
            error=attempt.error,
            progress=session.get_one(Job, attempt.id).progress,
            summary=wording.summary(attempt, model, details, names, ranking),
            named=list(dict.fromkeys(copy.buyer_id for copy in named)),
            level=model.level if model.offer.has_p_values else None,
            scoring=attempt.scoring,
            notices=wording.of_named(model, named)
            + wording.notices(attempt, model, details, resized, actor.role == "admin"),
            advice=wording.advice(attempt, model, exhibits),
            changes=attempt.changes,
            notes=list(map(NoteView.model_validate, case.notes)),
            victims=attempt.victim_ids,
            exhibits=exhibits,
            exhibit_count=attempt.exhibit_count,
            candidates=attempt.candidates,
            ranking=ranking.rows(order, offset, limit),
        )


def list_exhibits(
    site: Site, case_id: str, number: int | None = None, buyer: str | None = None, offset: int = 0, limit: int = PAGE
) -> Page[ExhibitView]:
    """All of them, or those that carry the evidence against a buyer. None does unless that buyer is named."""
    with site.reading() as session:
        attempt = attempt_of(session, case_id, number)
        query, details = exhibits_at(attempt.case_id, attempt.number), details_of(site, attempt)
        if buyer is not None:
            theirs = (
                select(Copy.id).filter_by(buyer_id=find(session, Buyer, buyer).id).where(Copy.id.in_(attempt.named))
            )
            if not (copy_ids := session.scalars(theirs).all()) or attempt.details_file:
                numbers = {number for copy_id in copy_ids for number in details.carriers[copy_id]}
                query = query.where(StoredExhibit.number.in_(numbers))
        page = paged(session, query, lambda exhibit: exhibit, offset, limit)
        return page.model_copy(update={"items": exhibit_views(session, attempt, details, page.items)})


def get_exhibit(site: Site, case_id: str, number: int) -> ExhibitView:
    """As the latest attempt holds it."""
    with site.reading() as session:
        attempt = attempt_of(session, case_id, None)
        if attempt.case.kind != "images":
            raise NotFound("this case holds no images")
        held = session.scalars(exhibits_at(attempt.case_id, attempt.number).filter_by(number=number))
        for view in exhibit_views(session, attempt, details_of(site, attempt), held):
            return view
    raise NotFound(f"this case holds no image {number}")


def exhibit_views(
    session: Session, attempt: Attempt, details: Details, exhibits: Iterable[StoredExhibit]
) -> list[ExhibitView]:
    carriers = [(session.get_one(Copy, each).buyer_id, details.carriers.get(each, {})) for each in attempt.named]
    views = list(map(ExhibitView.model_validate, exhibits))
    for view in views:
        held = {buyer: readings[view.number] for buyer, readings in carriers if view.number in readings}
        view.readings, view.fault = details.readings.get(view.number, []), details.faults.get(view.number)
        view.carries_against, view.reading = list(held), next(filter(None, held.values()), None)
    return views


def attempt_of(session: Session, case_id: str, number: int | None) -> Attempt:
    attempts = find(session, Case, case_id).attempts
    if number is not None and not 1 <= number <= len(attempts):
        raise NotFound(f"this case has been traced {len(attempts)} times, not {number}")
    return attempts[(number or len(attempts)) - 1]


def update_case(site: Site, actor: Actor, case_id: str, title: str | None = None, closed: bool | None = None) -> None:
    """The journal is not told a title or a note, since an accused buyer reads its entries about the case."""
    with site.writing() as session:
        case = find(session, Case, case_id)
        if title is not None and (title := clean_name(title, "title")) != case.title:
            case.notes.append(Note(written_by=actor.name, text=f"Changed the title from: {case.title}"))
            case.title = title
            journal.record(session, actor.name, "case retitled", case.id)
        if closed is not None and closed != case.closed:
            case.closed = closed
            journal.record(session, actor.name, "case closed" if closed else "case reopened", case.id)


def add_note(site: Site, actor: Actor, case_id: str, text: str) -> None:
    text = "\n".join(text.strip().expandtabs(4).splitlines())
    if not 0 < len(text) <= limits.NOTE_LENGTH:
        raise InvalidInput(f"a note must have 1 to {limits.NOTE_LENGTH:,} characters")
    if not all(map(is_fit, text.splitlines())):
        raise InvalidInput("the note holds a control character")
    with site.writing() as session:
        case = find(session, Case, case_id)
        case.notes.append(Note(written_by=actor.name, text=text))
        journal.record(session, actor.name, "note added", case.id)


def _summary(case: Case, attempt: Attempt, model_name: str) -> CaseSummary:
    of_case = {name: getattr(case, name) for name in CaseSummary.model_fields if hasattr(Case, name)}
    of_attempt = {name: getattr(attempt, name) for name in ("status", "verdict")}
    return CaseSummary(model_name=model_name, attempt=attempt.number, **of_case, **of_attempt)
