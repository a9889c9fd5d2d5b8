"""From what a leaked model tells of its key to a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from taggant.options import DEFAULT_LEVEL

from .recipe import Clue, Keyring, Recipe, p_values_of
from .verdict import Verdict, case_p_values, rounds_for


@dataclass(frozen=True)
class Leak:
    """Buyers are positions on the keyring."""

    verdict: Verdict
    named: list[int]
    ranking: list[int]
    score: Tensor
    p_value: Tensor
    p_case: Tensor


def trace_leak(
    recipe: Recipe,
    clue: Clue,
    keyring: Keyring,
    level: float = DEFAULT_LEVEL,
    attempt: int = 1,
    *,
    price: float = 0,
    rejected_keys: Mapping[int, int] | None = None,
    other_candidates: int = 0,
) -> Leak:
    """As `trace`. `price` is the log of a factor on every p-value, for choices that were made after looking."""
    score = recipe.score_clue(clue, keyring)
    p_value = p_values_of(score - math.log(recipe.settings["most_draws"]) - price)
    rounds = rounds_for(recipe, len(score), rejected_keys)
    p_case = case_p_values(p_value, len(score) + other_candidates, attempt, rounds)
    ranking = score.argsort(descending=True, stable=True)
    named = ranking[p_case[ranking] < level].tolist()
    return Leak("identified" if named else "inconclusive", named, ranking.tolist(), score, p_value, p_case)
