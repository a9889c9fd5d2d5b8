from typing import Annotated

from fastapi import Body, Request, Response

from taggant.service.core.lookup import PAGE
from taggant.service.core.views import Page
from taggant.service.selling import copies
from taggant.service.selling.views import CopyView

from ..downloading import copy_file
from ..forms import Limit, Offset
from ..guard import ADMIN, ANY_ROLE, BUYER, Caller, TheSite
from .routing import api_router, file_of_type

admin, anyone, buyer = (api_router("copies", roles) for roles in (ADMIN, ANY_ROLE, BUYER))
ROUTERS = (admin, anyone, buyer)
Reference = Annotated[str, Body()]


@admin.post("/copies", status_code=202)
def order_copy(site: TheSite, actor: Caller, model_id: Reference, buyer_id: Reference) -> CopyView:
    """Ordering again gives the same copy, or tries again if it failed."""
    return copies.order_copies(site, actor, model_id, [buyer_id])[0]


@admin.post("/bulk/copies", status_code=202)
def order_copies(site: TheSite, actor: Caller, model_id: Reference, buyer_ids: list[str]) -> list[CopyView]:
    return copies.order_copies(site, actor, model_id, buyer_ids)


@anyone.get("/copies")
def list_copies(
    site: TheSite,
    actor: Caller,
    offset: Offset = 0,
    limit: Limit = PAGE,
    model_id: str | None = None,
    buyer_id: str | None = None,
) -> Page[CopyView]:
    """A buyer sees only its own."""
    return copies.list_copies(site, actor, offset, limit, model_id, buyer_id)


@anyone.get("/copies/{copy_id}")
def get_copy(site: TheSite, actor: Caller, copy_id: str) -> CopyView:
    return copies.get_copy(site, actor, copy_id)


@anyone.get("/copies/{copy_id}/manifest")
def get_manifest(site: TheSite, actor: Caller, copy_id: str) -> Response:
    return Response(copies.manifest_of(site, actor, copy_id), media_type="application/json")


_FILE = file_of_type("application/octet-stream", 200, 206) | {304: {"description": "The ETag still holds"}}


@buyer.head("/copies/{copy_id}/download", response_class=Response, responses=_FILE, operation_id="describe_download")
@buyer.get("/copies/{copy_id}/download", response_class=Response, responses=_FILE)
def download(request: Request, site: TheSite, actor: Caller, copy_id: str) -> Response:
    return copy_file(request, site, actor, copy_id)
