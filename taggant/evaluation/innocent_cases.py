"""Very many cases over one stock of images, each with keys of its own, and all through the product's own weighing."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from taggant.options import DEFAULT_LEVEL
from taggant.tracing import Exhibit, Recipe
from taggant.tracing.history import History
from taggant.tracing.keyed import KeyedRecipe
from taggant.tracing.keyed.probe import Probed, Sighting
from taggant.tracing.keyed.scoring import LONGEST_CASE, Examined, examine, weigh
from taggant.tracing.verdict import case_p_values


class Stock:
    """Probing is most of a trace's work, so each image is probed once for each answer that a copy gives it."""

    def __init__(self, recipe: Recipe, exhibits: Sequence[Exhibit]) -> None:
        assert isinstance(recipe, KeyedRecipe)
        self.recipe, self.exhibits = recipe, exhibits
        self._probed: dict[tuple[int, int | None, bool], Probed] = {}

    def keys(self, seed: int, *shape: int) -> Tensor:
        return torch.randn(*shape, *self.recipe.key_shape, generator=torch.Generator().manual_seed(seed))

    def examined(
        self, chosen: Sequence[int], found_at: int | None = None, answers: Sequence[int] = (), labelled: bool = True
    ) -> Examined:
        """`answers` are those of the copy at `found_at`, for the whole stock."""

        def probe(sightings: Sequence[Sighting], labels_tried: int) -> Probed:
            (sighting,) = sightings
            if (name := (chosen[sighting.position], sighting.answer, labelled)) not in self._probed:
                self._probed[name] = self.recipe.probe(sightings, labels_tried)
            images = (probed := self._probed[name]).images
            return replace(probed, images=replace(images, exhibit=torch.full_like(images.exhibit, sighting.position)))

        def witness(batch: list[tuple[int, Exhibit]]) -> list[list[int]]:
            return [[] if found_at is None else [answers[chosen[position]]] for position, _ in batch]

        exhibits = [
            Exhibit(each.image, each.true_label if labelled else None, found_at=found_at)
            for each in map(self.exhibits.__getitem__, chosen)
        ]
        if len(chosen) > LONGEST_CASE:
            return examine(exhibits, self.recipe.probe, witness, self.recipe.marks.takes_batches)
        return examine(exhibits, probe, witness, takes_batches=False)

    def accusations(self, examined: Examined, keys: Tensor, history: History | None = None) -> int:
        """`keys` is shaped (cases, buyers, ...). Counts even those that the service would call `not_adversarial`."""
        scores, _ = weigh(examined, keys.flatten(0, 1), self.recipe.settings["most_draws"], history or History())
        assert scores.p_if_victim is not None
        p_case = case_p_values(scores.p_if_victim, keys.shape[1])
        p_case[examined.found_at[examined.found_at >= 0]] = 1
        return int((p_case.view(keys.shape[:2]) < DEFAULT_LEVEL).any(1).sum())
