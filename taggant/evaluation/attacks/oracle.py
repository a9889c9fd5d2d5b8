"""All that a label-only attacker gets: answers, and only so many."""

import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from taggant.tracing.copies import Predictor, predict

# An attack on one image. It yields queries shaped (n, 3, H, W) and is sent which of them fooled the model.
Search = Generator[np.ndarray, np.ndarray, None]
# Part of such an attack, which ends with a point.
Step = Generator[np.ndarray, np.ndarray, np.ndarray]


class BudgetSpent(Exception):
    pass


@dataclass
class Oracle:
    model: Predictor
    device: torch.device | str = "cpu"
    seconds: float = 0.0

    def labels(self, queries: np.ndarray) -> np.ndarray:
        started = time.perf_counter()
        answers = predict(self.model, torch.from_numpy(queries), self.device).argmax(1).numpy()
        self.seconds += time.perf_counter() - started
        return answers


@dataclass
class QueryAccount:
    """The account of an attack on one image: what it has spent, and the nearest query that worked."""

    image: np.ndarray
    label: int
    budget: int
    queries: int = 0
    best: np.ndarray | None = None
    distance: float = field(default=np.inf, init=False)

    def admit(self, queries: np.ndarray) -> np.ndarray:
        if self.queries + len(queries) > self.budget:
            raise BudgetSpent
        self.queries += len(queries)
        return queries

    def record(self, queries: np.ndarray, labels: np.ndarray) -> np.ndarray:
        fooled = labels != self.label
        if fooled.any():
            offsets = (queries[fooled] - self.image).reshape(-1, self.image.size)
            squares = np.einsum("ij,ij->i", offsets, offsets)
            nearest = squares.argmin()
            if squares[nearest] < self.distance**2:
                self.best, self.distance = (
                    queries[fooled.nonzero()[0][nearest]].copy(),
                    squares[nearest] ** 0.5,
                )
        return fooled


def run_together(oracle: Oracle, accounts: Sequence[QueryAccount], searches: Sequence[Search]) -> None:
    """Run one search for each account, and put all their waiting queries to the model as one batch."""
    waiting: list[tuple[QueryAccount, Search, Any]] = [(a, s, None) for a, s in zip(accounts, searches, strict=True)]
    while waiting:
        asked = []
        for account, search, answer in waiting:
            try:
                asked.append((account, search, account.admit(search.send(answer))))
            except (StopIteration, BudgetSpent):
                search.close()
        if not asked:
            return
        labels = oracle.labels(np.concatenate([queries for _, _, queries in asked]))
        waiting, start = [], 0
        for account, search, queries in asked:
            waiting.append((account, search, account.record(queries, labels[start : start + len(queries)])))
            start += len(queries)


def noisy_start(image: np.ndarray, random: np.random.Generator) -> Step:
    """The image under heavy noise, drawn again until it is misclassified."""
    tries = 0
    while True:
        # Some classes are what the model calls all noise. Flat patches of colour get away from those.
        shape = image.shape if tries < 20 else (3, 1, 1)
        start = to_8_bits(image + 0.5 * random.standard_normal(shape, np.float32))
        if (yield start[None])[0]:
            return start
        tries += 1


def bisect(image: np.ndarray, adversarial: np.ndarray, steps: int, rounded: bool = False) -> Step:
    """The nearest adversarial point found on the line from the image to `adversarial`."""
    near, far, offset = 0.0, 1.0, adversarial - image
    for _ in range(steps):
        middle = (near + far) / 2
        point = image + middle * offset
        if (yield (to_8_bits(point) if rounded else point)[None])[0]:
            far = middle
        else:
            near = middle
    return image + far * offset


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels * 255).clip(0, 255) / np.float32(255)
