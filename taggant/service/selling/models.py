"""Find, rename, retire and delete models. None of it changes a copy or a trace."""

from sqlalchemy import delete, select

from taggant.errors import Conflict
from taggant.store.tables import Case, Copy, Job, Model

from ..core import jobs, journal
from ..core.lookup import PAGE, find, paged, rename
from ..core.search import has_word, words_in
from ..core.site import Site
from ..core.views import Actor, Page
from .copies import forget_failed_orders
from .versions import versions_of
from .views import ModelState, ModelView


def get_model(site: Site, reference: str) -> ModelView:
    with site.reading() as session:
        return ModelView.model_validate(find(session, Model, reference))


def list_models(
    site: Site, offset: int = 0, limit: int = PAGE, search: str = "", state: ModelState | None = None
) -> Page[ModelView]:
    query = select(Model).where(*(has_word(word, Model.name) for word in words_in(search))).order_by(Model.name_key)
    if state != "all":
        query = query.where(Model.retired == (state == "retired"))
    if state not in (None, "retired", "all"):
        query = query.where(Model.status == state)
    with site.reading() as session:
        return paged(session, query, ModelView.model_validate, offset, limit)


def list_versions(site: Site, reference: str) -> list[ModelView]:
    with site.reading() as session:
        return list(map(ModelView.model_validate, versions_of(session, find(session, Model, reference))))


def update_model(
    site: Site, actor: Actor, reference: str, name: str | None = None, retired: bool | None = None
) -> ModelView:
    with site.writing() as session:
        model = find(session, Model, reference)
        if name is not None and name != (was := model.name):
            rename(session, model, name)
            journal.record(session, actor.name, "model renamed", model.id, was=was, name=model.name)
        if retired is not None and retired != model.retired:
            model.retired = retired
            journal.record(session, actor.name, "model retired" if retired else "model brought back", model.id)
        return ModelView.model_validate(model)


def delete_model(site: Site, actor: Actor, reference: str) -> None:
    with site.writing() as session:
        model = find(session, Model, reference)
        if model.status in jobs.UNFINISHED:
            raise Conflict(f"{model.name!r} is still being registered")
        if session.scalar(select(Case.id).filter_by(model_id=model.id).limit(1)):
            raise Conflict(f"{model.name!r} has cases, which are kept; retire it instead")
        forget_failed_orders(session, model.name, Copy.model_id == model.id)
        session.execute(delete(Job).filter_by(id=model.id))
        session.delete(model)
        journal.record(session, actor.name, "model deleted", model.id, name=model.name)
    for digest in filter(None, (model.network_file, model.samples_file, model.recipe_file)):
        site.abandon(digest)
