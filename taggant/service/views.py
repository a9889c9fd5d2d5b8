"""What the service shows of its records. HTTP, `--json` and the console all show these."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

Role = Literal["admin", "investigator", "buyer"]
SellerRole = Literal["admin", "investigator"]
Order = Literal["score", "dol"]
Status = Literal["queued", "building", "ready", "failed"]
Item = TypeVar("Item")


class View(BaseModel):
    # Built on first use, which most commands never reach.
    model_config = ConfigDict(from_attributes=True, defer_build=True)


class Actor(View):
    name: str
    role: Role
    buyer_id: str | None = None


class Page(View, Generic[Item]):
    items: list[Item]
    total: int
    offset: int
    limit: int


class ModelView(View):
    id: str
    name: str
    status: Status
    error: str | None
    recipe: str
    alpha: float | None
    accuracy_budget: float
    level: float
    accuracy: float
    expected_cost: float | None
    sample_count: int
    spec: dict[str, Any]
    notices: list[str]
    created_at: datetime


class BuyerView(View):
    id: str
    name: str
    suspended: bool
    created_at: datetime


class BuyerWithToken(BuyerView):
    token: str


class TokenView(View):
    id: str
    name: str
    role: SellerRole
    revoked: bool
    expires_at: datetime | None
    last_used_at: datetime | None
    created_at: datetime


class NewToken(TokenView):
    token: str


class CopyView(View):
    id: str
    model_id: str
    model_name: str
    buyer_id: str
    buyer_name: str
    status: Status
    progress: float
    error: str | None
    sha256: str | None
    size: int | None
    input_size: list[int]
    accuracy: float | None
    accuracy_cost: float | None
    first_downloaded_at: datetime | None
    created_at: datetime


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
    """A case as one of its tracings found it."""

    attempts: int
    error: str | None
    summary: str
    # Buyers' ids.
    named: list[str]
    level: float | None
    notices: list[str]
    advice: list[str]
    exhibits: list[ExhibitView]
    candidates: int
    ranking: list[RankingRow]


class JournalView(View):
    number: int
    content: str
    hash: str
