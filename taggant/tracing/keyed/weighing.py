"""Every key's p-values for a case, with every choice paid for."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from taggant.offers import LEAD_LEVEL

from ..history import History, Lead
from ..recipe import Match, Scores, p_values_of
from .attribution import carriers
from .dol import Dol
from .guesses import Guesses
from .significance import PIECE, Tests, pooled_vector, surprise, whole_pools


@dataclass(frozen=True)
class Weighing:
    """The evidence of one case, and the terms on which it is weighed."""

    # The images, and then what the attacks changed if any original is known.
    views: Sequence[Guesses]
    # Each key is the first of so many to pass its checks.
    most_draws: int
    history: History
    # For each exhibit, the buyer where it was found, or -1.
    found_at: Tensor
    suspicion: float
    # For each exhibit, the one that stands for it in the views.
    firsts: Tensor

    def scores(self, keys: Tensor, dol: Dol | None = None) -> Scores:
        """`keys` is shaped (buyers, channels, key length). `dol` is for the first view, and is zero without."""
        dols = torch.zeros(len(keys))

        def read_dol(part: slice, products: Tensor) -> None:
            dols[part] = dol(keys[part], products) if dol else 0

        figures, terms = self._figures(keys, read_dol), {}
        for buyer in self._partial_victims(len(keys)):
            elsewhere = ~torch.isin(self.firsts, self.firsts[self.found_at == buyer])
            terms[buyer] = self._only(elsewhere.nonzero().flatten())
            figures[buyer] = terms[buyer]._figures(keys[buyer, None])[0]
        matches, least = {}, math.log(len(keys) / LEAD_LEVEL)
        for buyer in figures[:, 1].topk(int((figures[:, 1] > least).sum())).indices.tolist():
            key, own = keys[buyer, None], terms.get(buyer, self)
            if leads := self.history.leads_against({"key": key[0]}):
                own = replace(own, views=[_discounted(view, leads) for view in own.views])
                figures[buyer, 1:] = figures[buyer, 1:].minimum(own._figures(key)[0, 1:])
            if figures[buyer, 1] > least:
                matches[buyer] = own._match(key, is_discounted=bool(leads))
        score, paid, if_victim = figures.nan_to_num(neginf=-1000).T.clone()
        return Scores(dols, score, p_values_of(paid), p_values_of(if_victim), matches)

    def _partial_victims(self, buyers: int) -> list[int]:
        """Each is set aside for the exhibits that were found there, and weighed on the rest."""
        places = self.found_at.unique().tolist()
        return [buyer for buyer in places if 0 <= buyer < buyers] if len(places) > 1 else []

    def _only(self, exhibits: Tensor) -> "Weighing":
        return replace(self, views=[some for view in self.views if len(some := view.of_exhibits(exhibits))])

    def _batteries(self) -> Iterator[tuple[Tests, Tensor]]:
        """Tests, with the price of each. Exhibits that were never scored before are also tried by themselves."""
        seen = torch.tensor(self.history.seen, dtype=torch.long)
        for view in self.views:
            fresh, tests = ~torch.isin(view.exhibit, seen), Tests(view, self.suspicion)
            if fresh.all():
                yield tests, tests.choice_prices
            elif not fresh.any():
                yield tests, self.history.price_of_choosing(tests.sizes, tests.count)
            else:
                yield tests, self.history.price_of_choosing(tests.sizes, tests.count) + math.log(2)
                tests = Tests(view.rows(fresh), self.suspicion)
                yield tests, tests.choice_prices + math.log(2)

    def _figures(self, keys: Tensor, on_products: Callable[[slice, Tensor], None] | None = None) -> Tensor:
        """For each key, three surprises: as if nothing had gone before, fully paid for, and the same for a victim.

        Going through all keys takes most of the time, so `on_products` is shown their products with the first view.
        """
        figures = torch.full((len(keys), 3), -math.inf, dtype=torch.float64)
        for number, (tests, prices) in enumerate(self._batteries()):
            step = max(1, 4 * PIECE // (len(tests.guesses) * keys.shape[1]))
            for some in (slice(start, start + step) for start in range(0, len(keys), step)):
                found, part = tests.run(keys[some]), figures[some]
                if on_products and not number:
                    on_products(some, found.products)
                columns = found.plain - tests.choice_prices, found.plain - prices, found.if_victim - prices
                part.copy_(part.maximum(torch.stack([column.amax(1) for column in columns], 1)))
        figures[:, 1:] -= math.log(max(1, len(self.views)) * self.most_draws) + self.history.effort_price
        return figures

    def _match(self, key: Tensor, is_discounted: bool) -> Match:
        candidates = []
        for tests, prices in self._batteries():
            best, test = ((found := tests.run(key)).plain[0] - prices).max(0)
            candidates.append((float(best), tests.guesses, tests.rows_of(found, int(test))))
        _, guesses, rows = max(candidates, key=lambda each: each[0])
        carrying = carriers(self.views, key, guesses.exhibit[rows])
        with_repeats = {each: carrying[first] for each, first in enumerate(self.firsts.tolist()) if first in carrying}
        return Match(with_repeats, pooled_vector(guesses, rows), is_discounted)


def suspicion_of(guesses: Guesses, keys: Tensor) -> float:
    """How well the best of these keys, of the buyers where exhibits were found, matches the confirmed ones."""
    pools = [pooled_vector(guesses, rows[guesses.is_confirmed[rows]]) for rows in whole_pools(guesses)]
    return float(surprise((keys[:, None] * torch.stack(pools)).sum(-1)).max())


def _discounted(guesses: Guesses, leads: Sequence[Lead]) -> Guesses:
    """Without the part of each vector that may have been made to suit an earlier lead. The rest is as good as new."""
    directions = torch.stack([lead.direction for lead in leads], -1)[..., : guesses.vectors.shape[-1]]
    # In the order of the leads, so that the first so many span what was known at any one time.
    basis = torch.linalg.qr(directions).Q
    follows = torch.stack([lead.is_followed_by[guesses.exhibit] for lead in leads], -1)[:, : basis.shape[-1]]
    kept = torch.empty_like(guesses.vectors)
    for rows in torch.arange(len(guesses)).split(max(1, PIECE // kept[0].numel())):
        vectors = guesses.vectors[rows].float()
        known = torch.einsum("rcd,cdl->rcl", vectors, basis) * follows[rows, None]
        # Not made longer again, which can only lower a score.
        kept[rows] = (vectors - torch.einsum("rcl,cdl->rcd", known, basis)).half()
    return replace(guesses, vectors=kept)
