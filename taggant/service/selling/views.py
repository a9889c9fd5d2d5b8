"""What the service shows of models, buyers and copies."""

from datetime import datetime
from typing import Any, Literal

from taggant.offers import OFFERS, Offer

from ..core.views import Status, View

# Without one, a list holds all but the retired.
ModelState = Literal[Status, "retired", "all"]
BuyerState = Literal["active", "suspended", "retired", "all"]


class CostView(View):
    """Points of accuracy that marking costs on clean, noisy or JPEG samples, give or take the margin."""

    points: float
    margin: float

    def __str__(self) -> str:
        return f"{self.points:.2f} ± {self.margin:.2f}"


class ModelView(View):
    id: str
    name: str
    # The versions of one product share a line.
    line_id: str
    version: int
    retired: bool
    # What a buyer gets beside TorchScript.
    formats: list[str]
    status: Status
    error: str | None
    recipe: str
    alpha: float | None
    accuracy_budget: float
    level: float
    accuracy: float
    expected_cost: float | None
    costs: dict[str, CostView]
    sample_count: int
    spec: dict[str, Any]
    notices: list[str]
    created_at: datetime

    @property
    def offer(self) -> Offer:
        return OFFERS[self.recipe]


class BuyerView(View):
    id: str
    name: str
    external_id: str | None
    suspended: bool
    retired: bool
    created_at: datetime


class BuyerWithToken(BuyerView):
    # None in the answer to a retry, once that buyer has used a token.
    token: str | None


class FileView(View):
    sha256: str
    size: int


class CopyView(View):
    id: str
    model_id: str
    model_name: str
    buyer_id: str
    buyer_name: str
    issue: int
    replaced_at: datetime | None
    notices: list[str]
    status: Status
    progress: float
    error: str | None
    sha256: str | None
    size: int | None
    # By format, and the names of the text files that go with the weights.
    files: dict[str, FileView]
    companions: list[str]
    input_size: list[int]
    accuracy: float | None
    accuracy_cost: float | None
    costs: dict[str, CostView]
    first_downloaded_at: datetime | None
    created_at: datetime
