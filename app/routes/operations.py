from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

from taggant.service.core import journal
from taggant.service.core.lookup import PAGE
from taggant.service.core.views import JournalRow, Page

from ..forms import Limit, Offset
from ..guard import ADMIN, PEOPLE, SELLER, Caller, TheSite, guard
from .routing import api_router

public = APIRouter(tags=["operations"], route_class=guard(None))
admin, seller, anyone = (api_router("operations", roles) for roles in (ADMIN, SELLER, PEOPLE))
ROUTERS = (public, admin, seller, anyone)


@public.get("/console", include_in_schema=False)
@public.get("/", include_in_schema=False)
def home() -> Response:
    return RedirectResponse("console/")


@public.get("/healthz")
def health(site: TheSite) -> dict[str, str]:
    site.check()
    return {"status": "ok"}


@seller.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request, site: TheSite) -> bytes:
    exposition: bytes = request.app.state.metrics.exposition(site)
    return exposition


@seller.get("/journal")
def list_journal(
    site: TheSite, offset: Offset = 0, limit: Limit = PAGE, who: str = "", action: str = "", subject: str = ""
) -> Page[JournalRow]:
    return journal.list_entries(site, offset, limit, who, action, subject)


@anyone.get("/public-key", response_class=PlainTextResponse)
def public_key(site: TheSite) -> str:
    return journal.public_key(site)


@admin.post("/signing-key/replace", response_class=PlainTextResponse)
def replace_signing_key(site: TheSite, actor: Caller) -> str:
    """Gives the public keys, the new one first. Older documents still verify."""
    return journal.replace_signing_key(site, actor)
