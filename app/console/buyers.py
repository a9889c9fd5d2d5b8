import base64
from typing import Annotated

from fastapi import Form, Request, Response, UploadFile

from taggant import limits
from taggant.inputs.tables import as_csv
from taggant.service.core import journal
from taggant.service.selling import buyers, copies
from taggant.service.selling.views import BuyerWithToken

from ..downloading import copy_file
from ..forms import Offset, attachment, bytes_of
from ..guard import ADMIN, ANY_ROLE, BUYER, SELLER, Caller, TheSite
from .pages import ROWS, console_router, go_to, page

admin, seller, buyer, anyone = map(console_router, (ADMIN, SELLER, BUYER, ANY_ROLE))
ROUTERS = (admin, seller, buyer, anyone)


def _tokens_page(request: Request, holders: list[BuyerWithToken]) -> Response:
    # Tokens are not kept, so their file has to travel inside the page.
    sheet = base64.b64encode(as_csv(each.model_dump(include={"id", "name", "token"}) for each in holders)).decode()
    return page(request, "new_tokens", holders=holders, sheet=sheet, back="buyers")


@seller.get("/buyers")
def list_buyers(request: Request, site: TheSite, offset: Offset = 0, search: str = "") -> Response:
    return page(request, "buyers", buyers=buyers.list_buyers(site, offset, ROWS, search), search=search)


@admin.post("/buyers")
def add_buyer(request: Request, site: TheSite, actor: Caller, name: Annotated[str, Form()]) -> Response:
    return _tokens_page(request, buyers.add_buyers(site, actor, [name]))


@admin.post("/import-buyers")
def import_buyers(request: Request, site: TheSite, actor: Caller, file: UploadFile) -> Response:
    names = buyers.names_in_csv(bytes_of(file, limits.TABLE_BYTES), file.filename or "the file")
    return _tokens_page(request, buyers.add_buyers(site, actor, names))


@seller.get("/buyers/{buyer_id}")
def show_buyer(request: Request, site: TheSite, actor: Caller, buyer_id: str, offset: Offset = 0) -> Response:
    theirs = copies.list_copies(site, actor, offset, ROWS, buyer=buyer_id)
    return page(request, "buyer", buyer=buyers.get_buyer(site, buyer_id), copies=theirs)


@admin.post("/buyers/{buyer_id}/suspension")
def set_suspension(
    request: Request, site: TheSite, actor: Caller, buyer_id: str, suspended: Annotated[bool, Form()]
) -> Response:
    return go_to(request, f"/buyers/{buyers.set_suspended(site, actor, buyer_id, suspended).id}")


@admin.post("/buyers/{buyer_id}/token")
def replace_token(request: Request, site: TheSite, actor: Caller, buyer_id: str) -> Response:
    return _tokens_page(request, [buyers.replace_token(site, actor, buyer_id)])


@buyer.get("/my-copies")
def my_copies(request: Request, site: TheSite, actor: Caller, offset: Offset = 0) -> Response:
    me = buyers.get_buyer(site, actor.buyer_id or "")
    return page(request, "my_copies", buyer=me, copies=copies.list_copies(site, actor, offset, ROWS))


@buyer.get("/copies/{copy_id}/download")
def download(request: Request, site: TheSite, actor: Caller, copy_id: str) -> Response:
    return copy_file(request, site, actor, copy_id)


@anyone.get("/copies/{copy_id}/manifest")
def manifest(site: TheSite, actor: Caller, copy_id: str) -> Response:
    return attachment(copies.manifest_of(site, actor, copy_id), f"taggant-{copy_id}.manifest.json", "application/json")


@anyone.get("/public-key")
def public_key(site: TheSite) -> Response:
    return attachment(journal.public_key(site), "seller.pem", "application/x-pem-file")
