from typing import Annotated

from fastapi import Body

from taggant import limits
from taggant.service.core import access
from taggant.service.core.lookup import PAGE
from taggant.service.core.views import NewToken, Page, SellerRole, TokenView

from ..forms import Limit, Offset
from ..guard import ADMIN, Caller, TheSite
from .routing import api_router

admin = api_router("tokens", ADMIN)
ROUTERS = (admin,)


@admin.post("/tokens", status_code=201)
def add_token(
    site: TheSite,
    actor: Caller,
    name: Annotated[str, Body()],
    role: Annotated[SellerRole, Body()],
    days: Annotated[int | None, Body(ge=1, le=limits.TOKEN_DAYS, strict=True)] = None,
) -> NewToken:
    return access.add_token(site, actor, name, role, days)


@admin.get("/tokens")
def list_tokens(site: TheSite, offset: Offset = 0, limit: Limit = PAGE) -> Page[TokenView]:
    return access.list_tokens(site, offset, limit)


@admin.post("/tokens/{token_id}/revoke")
def revoke_token(site: TheSite, actor: Caller, token_id: str) -> TokenView:
    return access.revoke_token(site, actor, token_id)
