import base64
from typing import Annotated, Literal

from fastapi import Form, Request, Response, UploadFile

from taggant import limits
from taggant.inputs.tables import as_csv
from taggant.options import TORCHSCRIPT, CopyFormat
from taggant.service.core import journal
from taggant.service.selling import buyers, copies
from taggant.service.selling.views import BuyerState, BuyerWithToken

from ..downloading import copy_file
from ..forms import Offset, attachment, bytes_of
from ..guard import ADMIN, BUYER, PEOPLE, SELLER, Caller, TheSite
from .pages import ROWS, console_router, go_to, page

admin, seller, buyer, anyone = map(console_router, (ADMIN, SELLER, BUYER, PEOPLE))
# With room for the form around the file.
importing = console_router(ADMIN, limits.TABLE_BYTES + limits.MIB)
ROUTERS = (admin, importing, seller, buyer, anyone)
SUGGESTIONS = 20


def _tokens_page(request: Request, holders: list[BuyerWithToken]) -> Response:
    # Tokens are not kept, so their file has to travel inside the page.
    sheet = base64.b64encode(
        as_csv(each.model_dump(include={"id", "name", "external_id", "token"}) for each in holders)
    ).decode()
    return page(request, "new_tokens", holders=holders, sheet=sheet, back="buyers")


@seller.get("/buyers")
def list_buyers(
    request: Request, site: TheSite, offset: Offset = 0, search: str = "", state: BuyerState | Literal[""] = ""
) -> Response:
    return page(request, "buyers", buyers=buyers.list_buyers(site, offset, ROWS, search, state or None))


@seller.get("/buyer-names")
def suggest_buyers(site: TheSite, search: str = "", state: BuyerState = "all") -> list[str]:
    return [each.name for each in buyers.list_buyers(site, 0, SUGGESTIONS, search, state).items]


@admin.post("/buyers")
def add_buyer(request: Request, site: TheSite, actor: Caller, name: Annotated[str, Form()]) -> Response:
    return _tokens_page(request, buyers.add_buyers(site, actor, [name]))


@importing.post("/import-buyers")
def import_buyers(request: Request, site: TheSite, actor: Caller, file: UploadFile) -> Response:
    listed = buyers.buyers_in_csv(bytes_of(file, limits.TABLE_BYTES), file.filename or "the file")
    return _tokens_page(request, buyers.add_buyers(site, actor, *listed))


@seller.get("/buyers/{buyer_id}")
def show_buyer(request: Request, site: TheSite, actor: Caller, buyer_id: str, offset: Offset = 0) -> Response:
    theirs = copies.list_copies(site, actor, offset, ROWS, buyer=buyer_id)
    return page(request, "buyer", buyer=buyers.get_buyer(site, buyer_id), copies=theirs)


@admin.post("/buyers/{buyer_id}")
def update_buyer(
    request: Request,
    site: TheSite,
    actor: Caller,
    buyer_id: str,
    name: Annotated[str, Form()],
    external_id: Annotated[str, Form()] = "",
) -> Response:
    return go_to(request, f"/buyers/{buyers.update_buyer(site, actor, buyer_id, name, external_id).id}")


@admin.post("/buyers/{buyer_id}/retirement")
def set_retirement(
    request: Request, site: TheSite, actor: Caller, buyer_id: str, retired: Annotated[bool, Form()]
) -> Response:
    return go_to(request, f"/buyers/{buyers.update_buyer(site, actor, buyer_id, retired=retired).id}")


@admin.post("/buyers/{buyer_id}/deletion")
def delete_buyer(request: Request, site: TheSite, actor: Caller, buyer_id: str) -> Response:
    buyers.delete_buyer(site, actor, buyer_id)
    return go_to(request, "/buyers")


@admin.post("/copies/{copy_id}/reissue")
def reissue(request: Request, site: TheSite, actor: Caller, copy_id: str) -> Response:
    return go_to(request, f"/buyers/{copies.reissue(site, actor, copy_id).buyer_id}")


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
def download(
    request: Request, site: TheSite, actor: Caller, copy_id: str, format: CopyFormat = TORCHSCRIPT
) -> Response:
    return copy_file(request, site, actor, copy_id, format)


@buyer.get("/copies/{copy_id}/companions/{name}")
def companion(site: TheSite, actor: Caller, copy_id: str, name: str) -> Response:
    return attachment(copies.companion_of(site, actor, copy_id, name), name, "application/json")


@anyone.get("/copies/{copy_id}/manifest")
def manifest(site: TheSite, actor: Caller, copy_id: str) -> Response:
    return attachment(copies.manifest_of(site, actor, copy_id), f"taggant-{copy_id}.manifest.json", "application/json")


@anyone.get("/public-key")
def public_key(site: TheSite) -> Response:
    return attachment(journal.public_key(site), "seller.pem", "application/x-pem-file")
