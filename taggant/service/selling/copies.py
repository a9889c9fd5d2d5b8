"""Ordering and listing copies. A buyer has exactly one copy of a model, since two would be a collusion."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import Conflict, NotFound, TooLarge
from taggant.store.tables import Buyer, Copy, Job, Model, new_id
from taggant.text import is_fit

from ..core import jobs, journal
from ..core.lookup import PAGE, find, paged
from ..core.site import Site
from ..core.views import Actor, Page
from .views import CopyView

_SHOWN = ("id", "model_id", "buyer_id", "status", "error", "sha256", "size", "accuracy", "accuracy_cost")


def order_copies(site: Site, actor: Actor, model_reference: str, buyer_references: Sequence[str]) -> list[CopyView]:
    """Ordering again gives the same copy, or tries again if it failed."""
    if len(buyer_references) > limits.BULK_ROWS:
        raise TooLarge(f"at most {limits.BULK_ROWS:,} copies can be ordered at once")
    with site.writing() as session:
        model = find(session, Model, model_reference)
        if model.status != "ready":
            raise Conflict(f"the model {model.name!r} cannot be sold: it is {model.status}")
        by_id = select(Buyer).where(Buyer.id.in_(list(filter(is_fit, buyer_references))))
        known = {buyer.id: buyer for buyer in session.scalars(by_id)}
        buyers = list(dict.fromkeys(known.get(each) or find(session, Buyer, each) for each in buyer_references))
        theirs = (Copy.model_id == model.id, Copy.buyer_id.in_([buyer.id for buyer in buyers]))
        existing = {copy.buyer_id: copy for copy in session.scalars(select(Copy).where(*theirs))}
        for buyer in buyers:
            copy = existing.get(buyer.id)
            if copy and copy.status != "failed":
                continue
            if buyer.suspended:
                raise Conflict(f"the buyer {buyer.name!r} is suspended")
            if copy:
                jobs.retry(site, session, copy.id)
            else:
                session.add(copy := Copy(id=new_id(), model_id=model.id, buyer_id=buyer.id))
                jobs.enqueue(site, session, "build", copy.id)
            journal.record(session, actor.name, "copy ordered", copy.id, model=model.id, buyer=buyer.id)
        views = {row[0].buyer_id: _view(*row) for row in session.execute(_query().where(*theirs))}
        return [views[buyer.id] for buyer in buyers]


def buyers_without_copy(site: Site, model_reference: str) -> list[str]:
    """The ids of active buyers who have no copy of the model, or a failed one."""
    with site.reading() as session:
        served = select(Copy.buyer_id).where(
            Copy.model_id == find(session, Model, model_reference).id, Copy.status != "failed"
        )
        return list(
            session.scalars(select(Buyer.id).where(~Buyer.suspended, Buyer.id.not_in(served)).limit(limits.BULK_ROWS))
        )


def get_copy(site: Site, actor: Actor, copy_id: str) -> CopyView:
    with site.reading() as session:
        return _view(*session.execute(_query().where(Copy.id == visible_copy(session, actor, copy_id).id)).one())


def list_copies(
    site: Site,
    actor: Actor,
    offset: int = 0,
    limit: int = PAGE,
    model: str | None = None,
    buyer: str | None = None,
) -> Page[CopyView]:
    with site.reading() as session:
        query = _query().order_by(Copy.created_at.desc(), Copy.id)
        if actor.role == "buyer":
            # Filters are plain ids here, so that a refusal cannot tell a buyer which names exist.
            query = query.where(Copy.buyer_id == actor.buyer_id)
            if model is not None:
                query = query.where(Copy.model_id == (model if is_fit(model) else ""))
        else:
            query = query if model is None else query.where(Copy.model_id == find(session, Model, model).id)
            query = query if buyer is None else query.where(Copy.buyer_id == find(session, Buyer, buyer).id)
        return paged(session, query, _view, offset, limit)


def manifest_of(site: Site, actor: Actor, copy_id: str) -> str:
    with site.reading() as session:
        return ready(visible_copy(session, actor, copy_id)).manifest or ""


def visible_copy(session: Session, actor: Actor, copy_id: str) -> Copy:
    copy = find(session, Copy, copy_id)
    if actor.role == "buyer" and copy.buyer_id != actor.buyer_id:
        raise NotFound(f"there is no copy {copy_id!r}")
    return copy


def ready(copy: Copy) -> Copy:
    if copy.status != "ready":
        raise Conflict(f"this copy is not ready: it is {copy.status}")
    return copy


def _query() -> Select[Copy, str, Any, float]:
    return select(Copy, Model.name, Model.spec["size"], Job.progress).join(Model).outerjoin(Job, Job.id == Copy.id)


def _view(copy: Copy, model_name: str, input_size: list[int], progress: float | None) -> CopyView:
    return CopyView(
        model_name=model_name,
        buyer_name=copy.buyer.name,
        input_size=input_size,
        progress=1 if progress is None else progress,
        first_downloaded_at=copy.first_downloaded_at,
        created_at=copy.created_at,
        **{name: getattr(copy, name) for name in _SHOWN},
    )
