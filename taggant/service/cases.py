"""Read cases, and say in plain words what they found."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session, aliased

from taggant.errors import NotFound
from taggant.store.tables import Buyer, Case, Copy, Finding, Model

from . import wording
from .lookup import PAGE, find, paged
from .site import Site
from .views import CaseSummary, CaseView, ExhibitView, Order, Page, RankingRow

FIGURES = ("dol", "score", "p_value", "p_case", "score_without_original", "p_case_without_original")
NAMES_AT_ONCE = 5000


def list_cases(site: Site, offset: int = 0, limit: int = PAGE) -> Page[CaseSummary]:
    other = aliased(Finding)
    latest = select(func.max(other.attempt)).where(other.case_id == Case.id).correlate(Case).scalar_subquery()
    query = select(Case, Finding, Model.name).join(Finding).join(Model).where(Finding.attempt == latest)
    with site.reading() as session:
        return paged(session, query.order_by(Case.created_at.desc(), Case.id), _summary, offset, limit)


def get_case(
    site: Site,
    case_id: str,
    attempt: int | None = None,
    offset: int = 0,
    limit: int | None = PAGE,
    order: Order = "score",
) -> CaseView:
    """The latest tracing unless another is asked for. A limit of None gives the whole ranking."""
    with site.reading() as session:
        finding = finding_of(session, case_id, attempt)
        case, model = finding.case, finding.case.model
        exhibits = [ExhibitView.model_validate(each) for each in case.exhibits[: finding.exhibit_count]]
        sheet = _sheet(site, finding)
        positions = (
            (-sheet["dol"]).argsort(stable=True).tolist() if sheet and order == "dol" else range(finding.candidates)
        )
        ranking = _rows(session, finding, sheet, positions[offset:][:limit], offset)
        leader = next(iter(_rows(session, finding, sheet, range(finding.candidates)[:1], 0)), None)
        named = [session.get_one(Copy, copy_id).buyer for copy_id in finding.named]
        return CaseView(
            **_summary(case, finding, model.name).model_dump(),
            attempts=len(case.findings),
            error=finding.error,
            summary=wording.summary(finding, model, [buyer.name for buyer in named], leader),
            named=[buyer.id for buyer in named],
            level=model.level if model.recipe == "keyed" else None,
            notices=wording.notices(finding, model, exhibits),
            advice=wording.advice(finding, model, exhibits),
            exhibits=exhibits,
            candidates=finding.candidates,
            ranking=ranking,
        )


def finding_of(session: Session, case_id: str, attempt: int | None) -> Finding:
    findings = find(session, Case, case_id).findings
    if attempt is not None and not 1 <= attempt <= len(findings):
        raise NotFound(f"this case has been traced {len(findings)} times, not {attempt}")
    return findings[(attempt or len(findings)) - 1]


def _summary(case: Case, finding: Finding, model_name: str) -> CaseSummary:
    of_case = {name: getattr(case, name) for name in ("id", "model_id", "title", "opened_by", "created_at")}
    return CaseSummary(
        model_name=model_name, **of_case, **{n: getattr(finding, n) for n in ("attempt", "status", "verdict")}
    )


def _sheet(site: Site, finding: Finding) -> dict[str, Any]:
    if finding.scores_file is None:
        return {}
    import numpy as np

    with np.load(site.files.path(finding.scores_file)) as columns:
        return dict(columns)


def _rows(
    session: Session, finding: Finding, sheet: dict[str, Any], positions: Sequence[int], offset: int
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
                "named": copy_id in finding.named,
                "victim": owners[copy_id][0] in finding.victim_ids,
            }
            | {name: float(sheet[name][position]) if name in sheet else None for name in FIGURES}
        )
        for rank, (position, copy_id) in enumerate(zip(positions, copy_ids, strict=True), offset + 1)
    ]
