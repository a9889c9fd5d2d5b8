from typing import Annotated

from fastapi import Body

from taggant.service.core.lookup import PAGE
from taggant.service.core.views import Page
from taggant.service.selling import buyers
from taggant.service.selling.views import BuyerState, BuyerView, BuyerWithToken

from ..forms import Limit, Offset
from ..guard import ADMIN, ORDERING, SELLER, Caller, TheSite
from .routing import api_router

ROUTERS = admin, ordering, seller = [api_router("buyers", roles) for roles in (ADMIN, ORDERING, SELLER)]
Text = Annotated[str | None, Body()]


@ordering.post("/buyers", status_code=201)
def add_buyer(site: TheSite, actor: Caller, name: Annotated[str, Body()], external_id: Text = None) -> BuyerWithToken:
    """The token is shown this once. With an `external_id`, the call is safe to repeat."""
    return buyers.add_buyers(site, actor, [name], [external_id])[0]


@ordering.post("/bulk/buyers", status_code=201)
def add_buyers(
    site: TheSite, actor: Caller, names: list[str], external_ids: list[str | None] | None = None
) -> list[BuyerWithToken]:
    """All of them, or none."""
    return buyers.add_buyers(site, actor, names, external_ids or ())


@seller.get("/buyers")
def list_buyers(
    site: TheSite,
    offset: Offset = 0,
    limit: Limit = PAGE,
    search: str = "",
    state: BuyerState | None = None,
    external_id: str | None = None,
) -> Page[BuyerView]:
    """Without `state`, all but the retired."""
    return buyers.list_buyers(site, offset, limit, search, state, external_id)


@admin.patch("/buyers/{buyer_id:path}")
def update_buyer(
    site: TheSite,
    actor: Caller,
    buyer_id: str,
    name: Text = None,
    external_id: Text = None,
    retired: Annotated[bool | None, Body(strict=True)] = None,
) -> BuyerView:
    """A retired buyer is hidden and gets no new copy. It is still traced."""
    return buyers.update_buyer(site, actor, buyer_id, name, external_id, retired)


@admin.delete("/buyers/{buyer_id:path}", status_code=204)
def delete_buyer(site: TheSite, actor: Caller, buyer_id: str) -> None:
    """Only one that has never had a copy."""
    buyers.delete_buyer(site, actor, buyer_id)


@seller.get("/buyers/{buyer_id:path}")
def get_buyer(site: TheSite, buyer_id: str) -> BuyerView:
    return buyers.get_buyer(site, buyer_id)


@admin.post("/buyers/{buyer_id:path}/suspend")
def suspend(site: TheSite, actor: Caller, buyer_id: str) -> BuyerView:
    return buyers.set_suspended(site, actor, buyer_id, True)


@admin.post("/buyers/{buyer_id:path}/reinstate")
def reinstate(site: TheSite, actor: Caller, buyer_id: str) -> BuyerView:
    return buyers.set_suspended(site, actor, buyer_id, False)


@admin.post("/buyers/{buyer_id:path}/token")
def replace_token(site: TheSite, actor: Caller, buyer_id: str) -> BuyerWithToken:
    return buyers.replace_token(site, actor, buyer_id)
