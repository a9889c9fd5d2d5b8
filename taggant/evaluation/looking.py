"""An investigator who traces ordinary mistakes one at a time, and then opens a case with the promising ones."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from taggant.tracing import Exhibit, Memory, Question
from taggant.tracing.copies import as_pixels, fooled_by
from taggant.tracing.keyed.guesses import Guesses
from taggant.tracing.keyed.significance import Tests, surprise
from taggant.tracing.verdict import ask

from .forms import as_jpeg, as_png
from .innocent_cases import Stock
from .workspace import Workspace

BUYERS = 20
LOOKED_AT = 294
# Taken for the best buyer, when choosing by score.
BEST_SCORES = 20
CHANGES = (
    as_jpeg("4:4:4"),
    as_jpeg("4:2:0"),
    lambda images: as_png(images + 0.01 * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))),
    lambda images: as_png(0.9 * images + 0.05),
    lambda images: functional.interpolate(images[:, :, 1:-1, 1:-1], images.shape[2:], mode="bilinear"),
    lambda images: functional.pad(images, (1, 0, 0, 0), mode="replicate")[..., :-1],
)


@cache
def _looked_at(workspace: Workspace) -> tuple[Stock, Tests, list[Question], Memory]:
    """The images that the classifier gets most wrong, and after them a changed copy of each."""
    worst = fooled_by(workspace.bare_scores, workspace.labels).argsort(descending=True)[:LOOKED_AT]
    images, labels = as_pixels(workspace.images[worst]), workspace.labels[worst].tolist()
    changed = [CHANGES[place % len(CHANGES)](image[None])[0] for place, image in enumerate(images)]
    stock = Stock(workspace.recipe, list(map(Exhibit, [*images, *changed], labels * 2)))
    questions = [ask(workspace.recipe, [each], {"key": stock.keys(0, 1)})[0] for each in stock.exhibits]
    singles = (stock.examined([place]).images for place in range(len(images)))
    guesses = Guesses.joined([replace(each, exhibit=each.exhibit + place) for place, each in enumerate(singles)])
    memory = Memory(replace(each, asked_after=place) for place, each in enumerate(questions[: len(images)]))
    return stock, Tests(guesses), questions, memory


def choose_after_looking(workspace: Workspace, cases: int, random: np.random.Generator) -> Counter[str]:
    stock, tests, questions, memory = _looked_at(workspace)
    keys, accusations = stock.keys(int(random.integers(2**62)), cases, BUYERS), Counter[str]()
    every = (surprise(tests.products(keys.flatten(0, 1))) - tests.guesses.price).view(cases, BUYERS, tests.count, -1)
    for line_up, scores in zip(keys, every.amax(3), strict=True):
        for rule, chosen in _choices(scores).items():
            digests = [questions[each].exhibits[0] for each in chosen]
            question = Question("new", digests, torch.cat([questions[each].fingerprints for each in chosen]), 1, False)
            history = memory.history_of(question, list(range(len(chosen))))
            accusations[rule] += stock.accusations(stock.examined(chosen), line_up[None], history)
    return accusations


def _choices(scores: Tensor) -> dict[str, list[int]]:
    """`scores` is shaped (buyers, images)."""
    leaders, best = scores.argmax(0), scores.topk(min(BEST_SCORES, scores.shape[1]))
    by_score = best.indices[best.values.sum(1).argmax()]
    return {
        "by leader": (leaders == leaders.mode().values).nonzero().flatten().tolist(),
        "by score": by_score.tolist(),
        "by score, changed copies": (by_score + scores.shape[1]).tolist(),
    }
