from typing import Annotated

from fastapi import File, Form, Request, Response

from taggant import limits
from taggant.offers import OFFERS
from taggant.service.selling import copies, models

from ..forms import ModelForm, Offset, with_tensors
from ..guard import ADMIN, SELLER, Caller, TheSite
from .pages import ROWS, console_router, go_to, page

admin, seller = console_router(ADMIN, limits.MODEL_UPLOAD_BYTES), console_router(SELLER)
ROUTERS = (admin, seller)


@seller.get("/models")
def list_models(request: Request, site: TheSite, offset: Offset = 0) -> Response:
    return page(request, "models", models=models.list_models(site, offset, ROWS))


@admin.get("/new-model")
def new_model(request: Request) -> Response:
    return page(request, "new_model", offers=OFFERS.values())


@admin.post("/models")
async def add_model(request: Request, site: TheSite, actor: Caller, form: Annotated[ModelForm, File()]) -> Response:
    return go_to(request, f"/models/{(await with_tensors(form.register, site, actor)).id}")


@seller.get("/models/{model_id}")
def show_model(request: Request, site: TheSite, actor: Caller, model_id: str, offset: Offset = 0) -> Response:
    sold, waiting = (
        copies.list_copies(site, actor, offset, ROWS, model_id),
        copies.buyers_without_copy(site, model_id),
    )
    return page(request, "model", model=models.get_model(site, model_id), copies=sold, waiting=len(waiting))


@admin.post("/models/{model_id}/issue")
def issue(request: Request, site: TheSite, actor: Caller, model_id: str, buyer: Annotated[str, Form()]) -> Response:
    return go_to(request, f"/models/{copies.order_copies(site, actor, model_id, [buyer])[0].model_id}")


@admin.post("/models/{model_id}/issue-to-all")
def issue_to_all(request: Request, site: TheSite, actor: Caller, model_id: str) -> Response:
    copies.order_copies(site, actor, model_id, copies.buyers_without_copy(site, model_id))
    return go_to(request, f"/models/{models.get_model(site, model_id).id}")
