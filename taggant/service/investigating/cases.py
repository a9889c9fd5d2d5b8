"""Read cases, and say in plain words what they found."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from taggant.errors import NotFound
from taggant.store.tables import Attempt, Buyer, Case, Copy, Model

from ..core.lookup import PAGE, find, paged
from ..core.site import Site
from ..core.views import Page
from . import wording
from .views import CaseSummary, CaseView, ExhibitView, Order, RankingRow

FIGURES = ("dol", "score", "p_value", "p_case", "score_without_original", "p_case_without_original")
NAMES_AT_ONCE = 5000


def list_cases(site: Site, offset: int = 0, limit: int = PAGE) -> Page[CaseSummary]:
    other = aliased(Attempt)
    latest = select(func.max(other.number)).where(other.case_id == Case.id).correlate(Case).scalar_subquery()
    query = select(Case, Attempt, Model.name).join(Attempt).join(Model).where(Attempt.number == latest)
    with site.reading() as session:
        return paged(session, query.order_by(Case.created_at.desc(), Case.id), _summary, offset, limit)


def get_case(
    site: Site,
    case_id: str,
    number: int | None = None,
    offset: int = 0,
    limit: int | None = PAGE,
    order: Order = "score",
) -> CaseView:
    """The latest attempt unless another is asked for. A limit of None gives the whole ranking."""
    with site.reading() as session:
        attempt = attempt_of(session, case_id, number)
        case, model = attempt.case, attempt.case.model
        exhibits = [ExhibitView.model_validate(each) for each in case.exhibits[: attempt.exhibit_count]]
        sheet = _sheet(site, attempt)
        positions = (
            (-sheet["dol"]).argsort(stable=True).tolist() if sheet and order == "dol" else range(attempt.candidates)
        )
        ranking = _rows(session, attempt, sheet, positions[offset:][:limit], offset)
        leader = next(iter(_rows(session, attempt, sheet, range(attempt.candidates)[:1], 0)), None)
        named = [session.get_one(Copy, copy_id).buyer for copy_id in attempt.named]
        return CaseView(
            **_summary(case, attempt, model.name).model_dump(),
            attempts=len(case.attempts),
            error=attempt.error,
            summary=wording.summary(attempt, model, [buyer.name for buyer in named], leader),
            named=[buyer.id for buyer in named],
            level=model.level if model.offer.has_p_values else None,
            scoring=attempt.scoring,
            notices=wording.notices(attempt, model, exhibits),
            advice=wording.advice(attempt, model, exhibits),
            exhibits=exhibits,
            candidates=attempt.candidates,
            ranking=ranking,
        )


def attempt_of(session: Session, case_id: str, number: int | None) -> Attempt:
    attempts = find(session, Case, case_id).attempts
    if number is not None and not 1 <= number <= len(attempts):
        raise NotFound(f"this case has been traced {len(attempts)} times, not {number}")
    return attempts[(number or len(attempts)) - 1]


def _summary(case: Case, attempt: Attempt, model_name: str) -> CaseSummary:
    of_case = {name: getattr(case, name) for name in ("id", "model_id", "title", "opened_by", "created_at")}
    of_attempt = {name: getattr(attempt, name) for name in ("status", "verdict")}
    return CaseSummary(model_name=model_name, attempt=attempt.number, **of_case, **of_attempt)


def _sheet(site: Site, attempt: Attempt) -> dict[str, Any]:
    if attempt.scores_file is None:
        return {}
    import numpy as np

    with np.load(site.files.path(attempt.scores_file)) as columns:
        return dict(columns)


def _rows(
    session: Session, attempt: Attempt, sheet: dict[str, Any], positions: Sequence[int], offset: int
) -> list[RankingRow]:
    copy_ids = [sheet["copy_id"][position].decode() for position in positions]
    owners: dict[str, tuple[str, str]] = {}
    for start in range(0, len(copy_ids), NAMES_AT_ONCE):
        query = (
            select(Copy.id, Buyer.id, Buyer.name)
            .join(Buyer)
            .where(Copy.id.in_(copy_ids[start : start + NAMES_AT_ONCE]))
        )
        owners |= {copy_id: (buyer_id, name) for copy_id, buyer_id, name in session.execute(query)}
    return [
        RankingRow.model_validate(
            {
                "rank": rank,
                "copy_id": copy_id,
                "buyer_id": owners[copy_id][0],
                "buyer_name": owners[copy_id][1],
                "named": copy_id in attempt.named,
                "victim": owners[copy_id][0] in attempt.victim_ids,
            }
            | {name: float(sheet[name][position]) if name in sheet else None for name in FIGURES}
        )
        for rank, (position, copy_id) in enumerate(zip(positions, copy_ids, strict=True), offset + 1)
    ]
