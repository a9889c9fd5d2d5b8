from typing import Annotated

from fastapi import Body

from taggant.service.core.lookup import PAGE
from taggant.service.core.views import Page
from taggant.service.selling import buyers
from taggant.service.selling.views import BuyerView, BuyerWithToken

from ..forms import Limit, Offset
from ..guard import ADMIN, SELLER, Caller, TheSite
from .routing import api_router

admin, seller = api_router("buyers", ADMIN), api_router("buyers", SELLER)
ROUTERS = (admin, seller)


@admin.post("/buyers", status_code=201)
def add_buyer(site: TheSite, actor: Caller, name: Annotated[str, Body(embed=True)]) -> BuyerWithToken:
    """The token is shown this once."""
    return buyers.add_buyers(site, actor, [name])[0]


@admin.post("/bulk/buyers", status_code=201)
def add_buyers(site: TheSite, actor: Caller, names: Annotated[list[str], Body(embed=True)]) -> list[BuyerWithToken]:
    """All of them, or none."""
    return buyers.add_buyers(site, actor, names)


@seller.get("/buyers")
def list_buyers(site: TheSite, offset: Offset = 0, limit: Limit = PAGE, search: str = "") -> Page[BuyerView]:
    return buyers.list_buyers(site, offset, limit, search)


@seller.get("/buyers/{buyer_id}")
def get_buyer(site: TheSite, buyer_id: str) -> BuyerView:
    return buyers.get_buyer(site, buyer_id)


@admin.post("/buyers/{buyer_id}/suspend")
def suspend(site: TheSite, actor: Caller, buyer_id: str) -> BuyerView:
    return buyers.set_suspended(site, actor, buyer_id, True)


@admin.post("/buyers/{buyer_id}/reinstate")
def reinstate(site: TheSite, actor: Caller, buyer_id: str) -> BuyerView:
    return buyers.set_suspended(site, actor, buyer_id, False)


@admin.post("/buyers/{buyer_id}/token")
def replace_token(site: TheSite, actor: Caller, buyer_id: str) -> BuyerWithToken:
    return buyers.replace_token(site, actor, buyer_id)
