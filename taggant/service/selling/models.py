from sqlalchemy import select

from taggant.store.tables import Model

from ..core.lookup import PAGE, find, paged
from ..core.site import Site
from ..core.views import Page
from .views import ModelView


def get_model(site: Site, reference: str) -> ModelView:
    with site.reading() as session:
        return ModelView.model_validate(find(session, Model, reference))


def list_models(site: Site, offset: int = 0, limit: int = PAGE) -> Page[ModelView]:
    with site.reading() as session:
        return paged(session, select(Model).order_by(Model.name_key), ModelView.model_validate, offset, limit)
