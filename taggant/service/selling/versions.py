"""The versions of one product. Each is a model of its own, and a trace covers them all."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from taggant.store.tables import Copy, Model


def versions_of(session: Session, model: Model) -> list[Model]:
    """Oldest first, without those whose registration failed."""
    line = select(Model).where(Model.line_id == model.line_id, Model.status != "failed")
    return list(session.scalars(line.order_by(Model.version)))


def is_sold_in_line(model: Model) -> ColumnElement[bool]:
    return Copy.model_id.in_(select(Model.id).filter_by(line_id=model.line_id)) & (Copy.status == "ready")
