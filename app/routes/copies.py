from typing import Annotated

from fastapi import Body, Request, Response

from taggant.options import TORCHSCRIPT, CopyFormat
from taggant.service.core.lookup import PAGE
from taggant.service.core.views import Page, Status
from taggant.service.selling import copies
from taggant.service.selling.views import CopyView

from ..downloading import copy_file
from ..forms import Limit, Offset
from ..guard import ADMIN, BUYER, ORDERING, PEOPLE, Caller, TheSite
from ..waiting import Wait, once_ended
from .routing import api_router, file_of_type

ROUTERS = admin, ordering, people, anyone, buyer = [
    api_router("copies", roles) for roles in (ADMIN, ORDERING, PEOPLE, (*PEOPLE, "shop"), BUYER)
]
Reference = Annotated[str, Body()]


@ordering.post("/copies", status_code=202)
def order_copy(site: TheSite, actor: Caller, model_id: Reference, buyer_id: Reference) -> CopyView:
    """Ordering again gives the same copy, or tries again if it failed."""
    return copies.order_copies(site, actor, model_id, [buyer_id])[0]


@ordering.post("/bulk/copies", status_code=202)
def order_copies(site: TheSite, actor: Caller, model_id: Reference, buyer_ids: list[str]) -> list[CopyView]:
    return copies.order_copies(site, actor, model_id, buyer_ids)


@admin.post("/models/{model_id:path}/issue-to-holders", status_code=202)
def order_for_holders(site: TheSite, actor: Caller, model_id: str) -> list[CopyView]:
    """Order this version for every active buyer who holds the last one and lacks this one."""
    return copies.order_for_holders(site, actor, model_id)


@admin.post("/copies/{copy_id}/reissue", status_code=202)
def reissue(site: TheSite, actor: Caller, copy_id: str) -> CopyView:
    """Replace a stolen copy with one of another secret. Both stay in traces."""
    return copies.reissue(site, actor, copy_id)


@people.get("/copies")
def list_copies(
    site: TheSite,
    actor: Caller,
    offset: Offset = 0,
    limit: Limit = PAGE,
    model_id: str | None = None,
    buyer_id: str | None = None,
    status: Status | None = None,
) -> Page[CopyView]:
    """A buyer sees only its own."""
    return copies.list_copies(site, actor, offset, limit, model_id, buyer_id, status)


@anyone.get("/copies/{copy_id}")
async def get_copy(site: TheSite, actor: Caller, copy_id: str, wait: Wait = 0) -> CopyView:
    return await once_ended(lambda: copies.get_copy(site, actor, copy_id), wait)


@people.get("/copies/{copy_id}/companions/{name}")
def get_companion(site: TheSite, actor: Caller, copy_id: str, name: str) -> Response:
    """A file that the model's library needs beside the weights."""
    return Response(copies.companion_of(site, actor, copy_id, name), media_type="application/json")


@people.get("/copies/{copy_id}/manifest")
def get_manifest(site: TheSite, actor: Caller, copy_id: str) -> Response:
    return Response(copies.manifest_of(site, actor, copy_id), media_type="application/json")


_FILE = file_of_type("application/octet-stream", 200, 206) | {304: {"description": "The ETag still holds"}}


@buyer.head("/copies/{copy_id}/download", response_class=Response, responses=_FILE, operation_id="describe_download")
@buyer.get("/copies/{copy_id}/download", response_class=Response, responses=_FILE)
def download(
    request: Request, site: TheSite, actor: Caller, copy_id: str, format: CopyFormat = TORCHSCRIPT
) -> Response:
    return copy_file(request, site, actor, copy_id, format)
