"""What the service shows of cases."""

from datetime import datetime
from typing import Literal

from ..core.views import Status, View

Order = Literal["score", "dol"]


class RankingRow(View):
    rank: int
    buyer_id: str
    buyer_name: str
    copy_id: str
    named: bool
    victim: bool
    dol: float
    score: float
    p_value: float | None
    p_case: float | None
    score_without_original: float
    p_case_without_original: float | None


class ExhibitView(View):
    number: int
    file_name: str
    sha256: str
    original_sha256: str | None
    true_label: int
    attacked_label: int | None
    resized: bool


class CaseSummary(View):
    id: str
    model_id: str
    model_name: str
    title: str
    opened_by: str
    created_at: datetime
    attempt: int
    status: Status
    verdict: Literal["identified", "inconclusive", "not_adversarial"] | None


class CaseView(CaseSummary):
    """A case as one attempt to trace it found it."""

    attempts: int
    error: str | None
    summary: str
    # Buyers' ids.
    named: list[str]
    level: float | None
    # The version of the recipe's scoring.
    scoring: int | None
    notices: list[str]
    advice: list[str]
    exhibits: list[ExhibitView]
    candidates: int
    ranking: list[RankingRow]
