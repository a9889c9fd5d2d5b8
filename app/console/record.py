import json
from typing import Annotated

from fastapi import Form, Request, Response

from taggant import limits
from taggant.service.core import access, journal
from taggant.service.core.views import SellerRole

from ..forms import Offset
from ..guard import ADMIN, SELLER, Caller, TheSite
from .pages import ROWS, console_router, go_to, page

admin, seller = console_router(ADMIN), console_router(SELLER)
ROUTERS = (admin, seller)


@seller.get("/journal")
def list_journal(
    request: Request, site: TheSite, offset: Offset = 0, who: str = "", action: str = "", subject: str = ""
) -> Response:
    entries = journal.list_entries(site, offset, ROWS, who, action, subject)
    return page(request, "journal", entries=entries, parse=json.loads)


@admin.post("/signing-key")
def replace_signing_key(request: Request, site: TheSite, actor: Caller) -> Response:
    journal.replace_signing_key(site, actor)
    return go_to(request, "/journal")


@admin.get("/tokens")
def list_tokens(request: Request, site: TheSite, offset: Offset = 0) -> Response:
    return page(request, "tokens", tokens=access.list_tokens(site, offset, ROWS))


@admin.post("/tokens")
def add_token(
    request: Request,
    site: TheSite,
    actor: Caller,
    name: Annotated[str, Form()],
    role: Annotated[SellerRole, Form()],
    days: Annotated[int | None, Form(ge=1, le=limits.TOKEN_DAYS)] = None,
) -> Response:
    return page(
        request,
        "new_tokens",
        holders=[access.add_token(site, actor, name, role, days)],
        back="tokens",
    )


@admin.post("/tokens/{token_id}/revoke")
def revoke_token(request: Request, site: TheSite, actor: Caller, token_id: str) -> Response:
    access.revoke_token(site, actor, token_id)
    return go_to(request, "/tokens")
