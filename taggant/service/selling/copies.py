"""Ordering and listing copies. A buyer has one copy of a model in use, since two would be a collusion."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Select, delete, func, select
from sqlalchemy.orm import Session

from taggant import limits
from taggant.errors import Conflict, NotFound, TooLarge
from taggant.store.tables import Buyer, Copy, Job, Model, new_id, now
from taggant.text import is_fit

from ..core import jobs, journal
from ..core.lookup import PAGE, find, paged
from ..core.search import has_word, words_in
from ..core.site import Site
from ..core.views import Actor, Page, Status
from .views import CopyView

REISSUED = (
    "This buyer has had another copy of this model, with another secret. Whoever holds both can average them, "
    "as colluding buyers would. Both are still traced."
)
_IS_IN_USE = Copy.replaced_at.is_(None)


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
        theirs = (Copy.model_id == model.id, _IS_IN_USE, Copy.buyer_id.in_([buyer.id for buyer in buyers]))
        existing = {copy.buyer_id: copy for copy in session.scalars(select(Copy).where(*theirs))}
        for buyer in buyers:
            copy = existing.get(buyer.id)
            if copy and copy.status != "failed":
                continue
            _check_sale(model, buyer)
            if copy:
                jobs.retry(site, session, copy.id)
            else:
                session.add(copy := Copy(id=new_id(), model_id=model.id, buyer_id=buyer.id))
                jobs.enqueue(site, session, "build", copy.id)
            journal.record(session, actor.name, "copy ordered", copy.id, model=model.id, buyer=buyer.id)
        views = {row[0].buyer_id: _view(*row) for row in session.execute(_query().where(*theirs))}
        return [views[buyer.id] for buyer in buyers]


def _check_sale(model: Model, buyer: Buyer) -> None:
    if model.retired:
        raise Conflict(f"the model {model.name!r} is retired")
    if buyer.suspended or buyer.retired:
        raise Conflict(f"the buyer {buyer.name!r} is {'retired' if buyer.retired else 'suspended'}")


def buyers_without_copy(site: Site, model_reference: str, holders_only: bool = False) -> list[str]:
    """The ids of active buyers with no copy of the model, or a failed one: as many as one order takes.

    With `holders_only`, those of them who hold the last version before it that was sold.
    """
    with site.reading() as session:
        model, held = find(session, Model, model_reference), select(Copy.buyer_id).where(Copy.status != "failed")
        served = held.where(Copy.model_id == model.id, _IS_IN_USE)
        query = select(Buyer.id).where(~Buyer.suspended, ~Buyer.retired, Buyer.id.not_in(served))
        if holders_only:
            earlier = select(Model.id).where(Model.line_id == model.line_id, Model.version < model.version)
            last = earlier.where(held.where(Copy.model_id == Model.id).exists()).order_by(Model.version.desc())
            query = query.where(Buyer.id.in_(held.where(Copy.model_id == session.scalar(last.limit(1)))))
        return list(session.scalars(query.limit(limits.BULK_ROWS)))


def order_for_holders(site: Site, actor: Actor, model_reference: str) -> list[CopyView]:
    """A copy for every active buyer who holds the last version and lacks this one."""
    with site.reading() as session:
        if (model := find(session, Model, model_reference)).version == 1:
            raise Conflict(f"{model.name!r} replaces no other model")
    ordered: dict[str, CopyView] = {}
    # An order that fails meanwhile is not placed again.
    while holders := [each for each in buyers_without_copy(site, model.id, holders_only=True) if each not in ordered]:
        ordered |= zip(holders, order_copies(site, actor, model.id, holders), strict=True)
    return list(ordered.values())


def reissue(site: Site, actor: Actor, copy_id: str) -> CopyView:
    """For a file that was stolen. The old copy can no longer be downloaded. Asking twice gives one new copy."""
    with site.writing() as session:
        old = ready(find(session, Copy, copy_id))
        own = {"model_id": old.model_id, "buyer_id": old.buyer_id}
        if old.replaced_at is None:
            _check_sale(old.model, old.buyer)
            old.replaced_at = now()
            session.add(new := Copy(id=new_id(), issue=old.issue + 1, **own))
            jobs.enqueue(site, session, "build", new.id)
            journal.record(session, actor.name, "copy replaced", old.id, by=new.id)
            journal.record(session, actor.name, "copy ordered", new.id, model=old.model_id, buyer=old.buyer_id)
        in_use = _query().where(Copy.model_id == old.model_id, Copy.buyer_id == old.buyer_id, _IS_IN_USE)
        return _view(*session.execute(in_use).one())


def forget_failed_orders(session: Session, name: str, are_its_own: ColumnElement[bool]) -> None:
    """So that a model or a buyer can be deleted, which one that has had a copy never is."""
    if session.scalar(select(Copy.id).where(are_its_own, Copy.status != "failed").limit(1)):
        raise Conflict(f"{name!r} has a copy, which must stay traceable; retire it instead")
    session.execute(delete(Job).where(Job.id.in_(select(Copy.id).where(are_its_own))))
    session.execute(delete(Copy).where(are_its_own))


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
    status: Status | None = None,
    search: str = "",
) -> Page[CopyView]:
    """`search` is in the buyer's name."""
    with site.reading() as session:
        query = _query().order_by(Copy.created_at.desc(), Copy.id)
        query = query.where(*(Copy.buyer.has(has_word(word, Buyer.name)) for word in words_in(search)))
        query = query if status is None else query.where(Copy.status == status)
        if actor.role == "buyer":
            # Filters are plain ids here, so that a refusal cannot tell a buyer which names exist.
            query = query.where(Copy.buyer_id == actor.buyer_id)
            if model is not None:
                query = query.where(Copy.model_id == (model if is_fit(model) else ""))
        else:
            query = query if model is None else query.where(Copy.model_id == find(session, Model, model).id)
            query = query if buyer is None else query.where(Copy.buyer_id == find(session, Buyer, buyer).id)
        return paged(session, query, _view, offset, limit)


def count_copies(site: Site, model_id: str) -> dict[str, int]:
    """By status."""
    with site.reading() as session:
        query = select(Copy.status, func.count()).filter_by(model_id=model_id).group_by(Copy.status)
        return dict(session.execute(query).all())


def companion_of(site: Site, actor: Actor, copy_id: str, name: str) -> str:
    with site.reading() as session:
        companions = visible_copy(session, actor, copy_id).model.companions
    if name not in companions:
        raise NotFound(f"this copy has no file called {name[: limits.NAME_LENGTH]!r}")
    return companions[name]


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


def _query() -> Select[Copy, Model, float]:
    return select(Copy, Model, Job.progress).join_from(Copy, Model).outerjoin(Job, Job.id == Copy.id)


def _view(copy: Copy, model: Model, progress: float | None) -> CopyView:
    return CopyView(
        model_name=model.name,
        buyer_name=copy.buyer.name,
        input_size=model.spec["size"],
        companions=list(model.companions),
        notices=[REISSUED] * (copy.issue > 1),
        progress=1 if progress is None else progress,
        **{name: getattr(copy, name) for name in CopyView.model_fields if hasattr(Copy, name)},
    )
