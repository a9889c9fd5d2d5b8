from typing import Annotated, Literal

from fastapi import File, Form, Request, Response

from taggant import limits
from taggant.offers import OFFERS
from taggant.service.core.views import Status
from taggant.service.selling import copies, models
from taggant.service.selling.views import ModelState

from ..forms import ModelForm, Offset, with_tensors
from ..guard import ADMIN, SELLER, Caller, TheSite
from .pages import ROWS, console_router, go_to, page

admin, seller = console_router(ADMIN, limits.MODEL_UPLOAD_BYTES), console_router(SELLER)
ROUTERS = (admin, seller)


@seller.get("/models")
def list_models(
    request: Request, site: TheSite, offset: Offset = 0, search: str = "", state: ModelState | Literal[""] = ""
) -> Response:
    return page(request, "models", models=models.list_models(site, offset, ROWS, search, state or None))


@admin.get("/new-model")
def new_model(request: Request, site: TheSite, replaces: str | None = None) -> Response:
    return page(request, "new_model", offers=OFFERS.values(), last=replaces and models.get_model(site, replaces))


@admin.post("/models")
async def add_model(request: Request, site: TheSite, actor: Caller, form: Annotated[ModelForm, File()]) -> Response:
    return go_to(request, f"/models/{(await with_tensors(form.register, site, actor)).id}")


@seller.get("/models/{model_id}")
def show_model(
    request: Request,
    site: TheSite,
    actor: Caller,
    model_id: str,
    offset: Offset = 0,
    search: str = "",
    status: Status | Literal[""] = "",
) -> Response:
    model = models.get_model(site, model_id)
    return page(
        request,
        "model",
        model=model,
        versions=models.list_versions(site, model.id),
        copies=copies.list_copies(site, actor, offset, ROWS, model.id, None, status or None, search),
        counts=copies.count_copies(site, model.id),
        unserved=copies.buyers_without_copy(site, model.id),
        holders=copies.buyers_without_copy(site, model.id, holders_only=True),
    )


@admin.post("/models/{model_id}")
def update_model(
    request: Request,
    site: TheSite,
    actor: Caller,
    model_id: str,
    name: Annotated[str | None, Form()] = None,
    retired: Annotated[bool | None, Form()] = None,
) -> Response:
    return go_to(request, f"/models/{models.update_model(site, actor, model_id, name, retired).id}")


@admin.post("/models/{model_id}/deletion")
def delete_model(request: Request, site: TheSite, actor: Caller, model_id: str) -> Response:
    models.delete_model(site, actor, model_id)
    return go_to(request, "/models")


@admin.post("/models/{model_id}/issue")
def issue(request: Request, site: TheSite, actor: Caller, model_id: str, buyer: Annotated[str, Form()]) -> Response:
    return go_to(request, f"/models/{copies.order_copies(site, actor, model_id, [buyer])[0].model_id}")


@admin.post("/models/{model_id}/issue-to-all")
def issue_to_all(
    request: Request, site: TheSite, actor: Caller, model_id: str, buyers: Annotated[str, Form()]
) -> Response:
    """`buyers` are the ids that the page counted, so that nobody who was added since gets a copy unasked."""
    copies.order_copies(site, actor, model_id, buyers.split())
    return go_to(request, f"/models/{models.get_model(site, model_id).id}")
