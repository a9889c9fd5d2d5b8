from typing import Annotated

from fastapi import Body, File

from taggant import limits
from taggant.service.core.lookup import PAGE
from taggant.service.core.views import Page
from taggant.service.selling import models
from taggant.service.selling.views import ModelState, ModelView

from ..forms import Limit, ModelForm, Offset, with_tensors
from ..guard import ADMIN, SELLER, Caller, TheSite
from ..waiting import Wait, once_ended
from .routing import api_router

uploading = api_router("models", ADMIN, limits.MODEL_UPLOAD_BYTES)
admin, seller = api_router("models", ADMIN), api_router("models", SELLER)
ROUTERS = (uploading, admin, seller)


@uploading.post("/models", status_code=202)
async def add_model(site: TheSite, actor: Caller, form: Annotated[ModelForm, File()]) -> ModelView:
    """Check a classifier against its samples. It can be sold once its status is `ready`."""
    return await with_tensors(form.register, site, actor)


@seller.get("/models")
def list_models(
    site: TheSite, offset: Offset = 0, limit: Limit = PAGE, search: str = "", state: ModelState | None = None
) -> Page[ModelView]:
    """Without `state`, all but the retired."""
    return models.list_models(site, offset, limit, search, state)


# A name may hold a slash.
@seller.get("/models/{model_id:path}")
async def get_model(site: TheSite, model_id: str, wait: Wait = 0) -> ModelView:
    return await once_ended(lambda: models.get_model(site, model_id), wait)


@admin.patch("/models/{model_id:path}")
def update_model(
    site: TheSite,
    actor: Caller,
    model_id: str,
    name: Annotated[str | None, Body()] = None,
    retired: Annotated[bool | None, Body(strict=True)] = None,
) -> ModelView:
    """A retired model is hidden and cannot be ordered. It is still traced."""
    return models.update_model(site, actor, model_id, name, retired)


@admin.delete("/models/{model_id:path}", status_code=204)
def delete_model(site: TheSite, actor: Caller, model_id: str) -> None:
    """Only one that has never had a copy."""
    models.delete_model(site, actor, model_id)
