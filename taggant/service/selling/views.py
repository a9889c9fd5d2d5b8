"""What the service shows of models, buyers and copies."""

from datetime import datetime
from typing import Any

from taggant.offers import OFFERS, Offer

from ..core.views import Status, View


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

    @property
    def offer(self) -> Offer:
        return OFFERS[self.recipe]


class BuyerView(View):
    id: str
    name: str
    suspended: bool
    created_at: datetime


class BuyerWithToken(BuyerView):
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
