"""What every recipe offers: a way to make copies, and a way to score evidence against them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput
from taggant.offers import Offer
from taggant.progress import Progress, no_progress

from .copies import MarkedClassifier, as_pixels, fooled_by, predict
from .cost import Samples, under_each_condition
from .evidence import Exhibit
from .history import History, Secret

# Many buyers' secrets, each tensor stacked along a new first axis.
Keyring = dict[str, Tensor]

# A secret whose copy fails its checks is drawn again. That is a filter on keys, and p-values pay for it.
MOST_DRAWS = 3
# The leading candidates, whose whole copies are run on the evidence.
SHORTLIST = 8
REMEMBERED_IMAGES = 8


@dataclass(frozen=True)
class Testimony:
    """What the copies say where the exhibits were found. An arbiter, who lacks those secrets, is given this."""

    # For each exhibit, that copy's label for each reading. Empty without such a buyer, or a true label.
    answers: list[list[int]]
    # How far the most suspicious of those buyers stands out, as minus the log of a p-value.
    suspicion: float


@dataclass(frozen=True)
class Match:
    """How the evidence points at one buyer who stands out."""

    # The positions of the exhibits that carry it, and for each of them the position of the reading that held.
    carriers: dict[int, int]
    # What showing this lead tells of the buyer's key.
    direction: Tensor
    # Whether the figures leave out what earlier leads told.
    is_discounted: bool


@dataclass(frozen=True)
class Scores:
    """One entry for each secret on the keyring."""

    dol: Tensor
    score: Tensor
    p_value: Tensor | None = None
    # The p-value once it is granted that the images may have been noticed because they fooled this buyer.
    p_if_victim: Tensor | None = None
    matches: dict[int, Match] = field(default_factory=dict)
    testimony: Testimony | None = None
    # The same from the suspect images alone, if there are originals.
    without_originals: "Scores | None" = None


@dataclass(frozen=True)
class Clue:
    """What a leaked model tells of its secret, worked out without any candidate's."""

    direction: Tensor
    # So many of the marked layers were found in a file, or so many of the answers fit their probes, out of all.
    fitting: int
    total: int


class Probes(Protocol):
    def clue_in(self, answers: Tensor) -> Clue:
        """From a label for each probe."""


@dataclass
class Recipe(ABC):
    """A way of marking, fitted to one classifier. The classifier lies on the CPU, in eval mode."""

    offer: ClassVar[Offer]
    # Raised with every change to the figures that `score` gives. A case records it.
    scoring: ClassVar[int]
    # For each older format, the settings that it had and did not store. Literals, never today's constants.
    implied_settings: ClassVar[dict[int, dict[str, Any]]]

    classifier: nn.Module
    alpha: float
    # In points of accuracy.
    accuracy_budget: float
    # With the classifier, these fix what a secret means: only `fit` may turn a constant into a copy.
    # `classes`, `size` and `most_draws` are always there.
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    _last_checked: tuple[Tensor, Tensor, dict[str, Samples]] | None = field(default=None, init=False, repr=False)
    _last_logits: dict[bytes, Tensor] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    @abstractmethod
    def fit(
        cls,
        classifier: nn.Module,
        images: Tensor,
        labels: Tensor,
        alpha: float,
        accuracy_budget: float,
        progress: Progress = no_progress,
    ) -> Self: ...

    @abstractmethod
    def draw_secret(
        self, images: Tensor, random: np.random.Generator | None = None, progress: Progress = no_progress
    ) -> Secret:
        """A new buyer's secret. Only experiments pass `random`; it is the system's randomness otherwise."""

    def untrained_secret(self, images: Tensor, random: np.random.Generator | None = None) -> Secret:
        """A secret that is quick to make, and is not for sale."""
        return self.draw_secret(images, random)

    @abstractmethod
    def build(self, secret: Secret) -> MarkedClassifier: ...

    @abstractmethod
    def score(
        self,
        exhibits: Sequence[Exhibit],
        keyring: Keyring,
        history: History | None = None,
        testimony: Testimony | None = None,
        progress: Progress = no_progress,
    ) -> Scores: ...

    def clue_in_weights(self, tensors: Sequence[Tensor]) -> Clue:
        """From the tensors of a model's file, in any order."""
        raise InvalidInput(self.offer.lacks_leaks)

    def read_probes(self, probes: Iterable[Tensor]) -> Probes:
        """From batches of images that `make_probes` made."""
        raise InvalidInput(self.offer.lacks_leaks)

    def score_clue(self, clue: Clue, keyring: Keyring) -> Tensor:
        """For each secret, minus the log of the chance that a stranger's fits the clue as well."""
        raise InvalidInput(self.offer.lacks_leaks)

    def bands(self, images: Tensor) -> Tensor:
        """What a secret reads of each image, shaped (N, bands, length), where that is the same for all secrets."""
        return images.new_empty(len(images), 0, 1)

    @abstractmethod
    def run(self, images: Tensor, secret: Secret | None = None) -> Tensor:
        """The scores of one copy without building it, or of the unmarked classifier on the same scale."""

    def unmarked_logits(self, images: Tensor) -> Tensor:
        """Those of the last few images are remembered, since a trace asks for them at several steps."""
        if len(images) > REMEMBERED_IMAGES:
            return predict(self.classifier, images)
        names, known = [as_pixels(each).detach().numpy().tobytes() for each in images], self._last_logits
        if new := [place for place, name in enumerate(names) if name not in known]:
            known = known | dict(zip((names[each] for each in new), predict(self.classifier, images[new]), strict=True))
            self._last_logits = dict(list(known.items())[-REMEMBERED_IMAGES:])
        return torch.stack([known[name] for name in names])

    def margins(self, images: Tensor, true_labels: Tensor, secret: Secret | None = None) -> Tensor:
        """How far the best wrong class leads the true one, where an image's scores span about 1."""
        return fooled_by(self.run(images, secret), true_labels)

    def checked_samples(self, images: Tensor, labels: Tensor) -> dict[str, Samples]:
        """Remembered, since every copy is checked against the same samples."""
        last = self._last_checked
        if last is None or not (torch.equal(last[0], images) and torch.equal(last[1], labels)):
            samples = under_each_condition(self.run, images.clone(), labels.clone(), -(-len(labels) // 4))
            last = self._last_checked = images.clone(), labels.clone(), samples
        return last[2]

    @property
    def marks_weights(self) -> bool:
        return self.offer.marks_weights

    @property
    def notices(self) -> list[str]:
        """Protection that a seller might expect and does not get."""
        return []


def p_values_of(surprises: Tensor) -> Tensor:
    # The floor keeps a p-value from reading as exactly zero.
    return (-surprises).exp().clamp(1e-300, 1)


def keyring_of(secrets: Sequence[Secret]) -> Keyring:
    return {name: torch.stack([secret[name] for secret in secrets]) for name in secrets[0]}


def secret_at(keyring: Keyring, index: int) -> Secret:
    return {name: stacked[index] for name, stacked in keyring.items()}
