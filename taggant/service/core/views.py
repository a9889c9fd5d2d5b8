"""What the service shows of its records. HTTP, `--json` and the console all show these."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

SellerRole = Literal["admin", "investigator", "shop"]
Role = Literal[SellerRole, "buyer"]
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


class JournalView(View):
    number: int
    content: str
    hash: str


class JournalRow(JournalView):
    subject_id: str
    # As it is today.
    subject_kind: Literal["model", "buyer", "token", "case", "copy"] | None = None
    subject_name: str | None = None
