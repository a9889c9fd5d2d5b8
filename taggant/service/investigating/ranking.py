"""An attempt's ranking, as far as a role may see it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from taggant.offers import LEAD_LEVEL
from taggant.store.tables import Attempt, Buyer, Copy, Model

from ..core.site import Site
from ..core.views import Actor
from .details import Details
from .views import Order, RankingRow

FIGURES = ("dol", "score", "p_value", "p_case", "score_without_original", "p_case_without_original")
SALE = ("copy_id", "buyer_id", "buyer_name", "model_id", "model_name")
NAMES_AT_ONCE = 5000


class Ranking:
    """Every figure, and even the order of innocent buyers, tells a little of their keys."""

    def __init__(self, site: Site, session: Session, actor: Actor, attempt: Attempt, details: Details) -> None:
        self._session, self._attempt, self._victims = session, attempt, set(details.victims)
        self._sheet: dict[str, Any] = {}
        if attempt.scores_file:
            import numpy as np

            with np.load(site.files.path(attempt.scores_file)) as columns:
                self._sheet = dict(columns)
        self._is_guarded = actor.role != "admin" and "p_value" in self._sheet
        # Files or answers that lean toward a buyer could be added up until they name it, and no memory pays for that.
        self.shows_leads = "p_value" in self._sheet and (not self._is_guarded or attempt.case.kind == "images")

    @cached_property
    def _leads(self) -> list[int]:
        if "p_value" not in self._sheet:
            return []
        if not self.shows_leads:
            return [place for place, each in enumerate(self._sheet["copy_id"]) if each.decode() in self._attempt.named]
        return list((self._sheet["p_value"] * self._attempt.candidates < LEAD_LEVEL).nonzero()[0].tolist())

    def rows(self, order: Order = "score", offset: int = 0, limit: int | None = None) -> list[RankingRow]:
        places: Sequence[int] = range(self._attempt.candidates)
        if self._is_guarded:
            places = list(dict.fromkeys([*self._leads, *self._sheet["copy_id"].argsort().tolist()]))
        elif order == "dol" and "dol" in self._sheet:
            places = (-self._sheet["dol"]).argsort(stable=True).tolist()
        return self._rows(places[offset:][:limit], offset)

    def leaders(self) -> list[RankingRow]:
        """Without p-values, whoever ranks first."""
        return self._rows(self._leads, 0) if "p_value" in self._sheet else self.rows(limit=1)

    def matches_as_victim(self, level: float) -> bool:
        """Whether a buyer who was set aside would otherwise have been named."""
        return any(
            row.victim and self._sheet["p_case"][place] < level
            for row, place in zip(self.leaders(), self._leads, strict=False)
        )

    def _rows(self, places: Sequence[int], offset: int) -> list[RankingRow]:
        attempt, leads = self._attempt, set(self._leads)
        copy_ids = [self._sheet["copy_id"][place].decode() for place in places]
        owners: dict[str, dict[str, Any]] = {}
        sales = (
            select(Copy.id, Buyer.id, Buyer.name, Model.id, Model.name).join_from(Copy, Buyer).join_from(Copy, Model)
        )
        for start in range(0, len(copy_ids), NAMES_AT_ONCE):
            found = self._session.execute(sales.where(Copy.id.in_(copy_ids[start:][:NAMES_AT_ONCE])))
            owners |= {row[0]: dict(zip(SALE, row, strict=True)) for row in found}
        rows = []
        for rank, (place, copy_id) in enumerate(zip(places, copy_ids, strict=True), offset + 1):
            buyer_id, is_named = owners[copy_id]["buyer_id"], copy_id in attempt.named
            shown = self._sheet if is_named or not self._is_guarded else {}
            figures: dict[str, Any] = {name: float(shown[name][place]) if name in shown else None for name in FIGURES}
            rows.append(
                RankingRow(
                    rank=rank,
                    **owners[copy_id],
                    named=is_named,
                    victim=buyer_id in attempt.victim_ids or copy_id in self._victims,
                    lead=place in leads,
                    **figures,
                )
            )
        return rows
