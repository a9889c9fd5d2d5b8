from typing import Annotated

from fastapi import File

from taggant import limits
from taggant.service.core.lookup import PAGE
from taggant.service.core.views import Page
from taggant.service.selling import models
from taggant.service.selling.views import ModelView

from ..forms import Limit, ModelForm, Offset, with_tensors
from ..guard import ADMIN, SELLER, Caller, TheSite
from .routing import api_router

admin, seller = api_router("models", ADMIN, limits.MODEL_UPLOAD_BYTES), api_router("models", SELLER)
ROUTERS = (admin, seller)


@admin.post("/models", status_code=202)
async def add_model(site: TheSite, actor: Caller, form: Annotated[ModelForm, File()]) -> ModelView:
    """Check a classifier against its samples. It can be sold once its status is `ready`."""
    return await with_tensors(form.register, site, actor)


@seller.get("/models")
def list_models(site: TheSite, offset: Offset = 0, limit: Limit = PAGE) -> Page[ModelView]:
    return models.list_models(site, offset, limit)


@seller.get("/models/{model_id}")
def get_model(site: TheSite, model_id: str) -> ModelView:
    return models.get_model(site, model_id)
