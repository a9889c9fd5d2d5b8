import copy
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from taggant.offers import KEYED
from taggant.progress import Progress, no_progress

from ..copies import MarkedClassifier, as_pixels, batches, fooled_by, minmax, predict
from ..cost import affordable_share, calibrated_probabilities, expected_cost
from ..evidence import Exhibit
from ..history import History
from ..recipe import MOST_DRAWS, SHORTLIST, Keyring, Recipe, Scores, Secret, Testimony, secret_at
from .features import Features, KeyedTracer, fit_features
from .marks import Marks, fit_marks
from .probe import Probed, Prober, Sighting
from .scoring import LONGEST_CASE, dol_of, examine, weigh

# Numbers in a key for each band and for the weights. A score cannot pass its square root.
KEY_LENGTH = 1024
KEY_LAYOUT = "repeating"
# A faint image is fooled by a faint perturbation, so its waves are steeper, down to this contrast.
LEAST_CONTRAST = 0.07
# The noise that each band, and the marked weights, add to the lead of one class over the next, as shares
# of the usual lead. Stronger marks draw more of an attack, but hide it in more noise.
BAND_NOISE = (0.09, 0.05, 0.028)
WEIGHT_NOISE = 0.045
# The sines turn a radian in this many times the distance to the nearest mistake, but never in less than
# the smallest wave, which a JPEG of good quality would scramble.
WAVE_REACH = 3.0
SMALLEST_WAVE = 0.013
FITTED_PIXELS = 2000 * 48 * 48
TRIAL_KEYS = 4

# A minimal attack stops just past its own copy's boundary, where a stranger's copy seldom lies. These are the
# usual margins of such an attack and of any other mistake, and what a mistake as such adds to a score.
# They reorder the shortlist, and never touch a p-value.
NEAR_MARGIN = 0.0015
PUSHED_MARGIN = 0.3
FOOLED_WORTH = 2.0


@dataclass
class KeyedRecipe(Recipe):
    """A secret is one standard normal `key`: a row for each band of the tracer, and a last for the weights."""

    offer = KEYED
    scoring = 2
    implied_settings: ClassVar = {1: {"most_draws": 3, "least_contrast": 0.07, "key_layout": "repeating"}}

    def __post_init__(self) -> None:
        self.key_shape = (len(self.tensors["gains"]), self.settings["key_length"])
        self.features = Features(self.tensors, self.settings)
        self.marks = Marks(self.classifier, self.settings, self.tensors)
        # The classifier is marked in place while a buyer's margin is measured.
        self._lock = threading.RLock()

    @classmethod
    def fit(cls, classifier: nn.Module, images: Tensor, labels: Tensor, alpha: float, accuracy_budget: float) -> Self:
        count = min(2000, max(200, FITTED_PIXELS // images[0, 0].numel()))
        images, labels = images[:count], labels[:count]
        logits = predict(classifier, images)
        some = images[: max(1, len(images) // 4)]
        layers, tensors = fit_marks(classifier, some)
        tensors |= fit_features(images, _wave_scale(classifier, some), LEAST_CONTRAST)
        tensors["gains"] = torch.zeros(len(BAND_NOISE) + 1)
        classes = logits.shape[1]
        settings = {
            "classes": classes,
            "size": list(images.shape[2:]),
            "key_length": max(KEY_LENGTH, classes + classes % 2),
            "key_layout": KEY_LAYOUT,
            "least_contrast": LEAST_CONTRAST,
            "marked_layers": layers,
            "most_draws": MOST_DRAWS,
        }
        recipe = cls(classifier, alpha, accuracy_budget, settings, tensors)
        recipe._fit_gains(images, labels, logits)
        return recipe

    def _fit_gains(self, images: Tensor, labels: Tensor, logits: Tensor) -> None:
        gains, random = self.tensors["gains"], np.random.default_rng(0)
        trials = [self.draw_secret(images, random) for _ in range(TRIAL_KEYS)]
        top = logits.topk(2).indices

        def lead(scores: Tensor) -> Tensor:
            return -scores.gather(1, top).diff()[:, 0]

        bare = lead(minmax(logits))
        # Two classes always lead by 1 on this scale, so the cap is what holds for them.
        usual = bare.median().clamp(max=0.4)
        full = torch.zeros_like(gains)
        if self.marks.weights:
            # Measured on logits, which also move when there are only two classes.
            gains[-1] = trial_gain = 0.01
            moved = torch.stack([lead(self._logits(images, secret)) - lead(logits) for secret in trials])
            full[-1] = trial_gain * WEIGHT_NOISE * lead(logits).median() / moved.std().clamp_min(1e-9)
        lengths = torch.cat([self.features(as_pixels(batch)).norm(dim=2) for batch in batches(images)])
        full[:-1] = (
            torch.tensor(BAND_NOISE) * usual / (self.alpha * 2**0.5 * lengths.square().mean(0).sqrt().clamp_min(0.05))
        )

        probabilities = calibrated_probabilities(logits, labels)

        def cost_at(share: float) -> float:
            gains[:] = share * full
            self.settings["expected_cost"] = expected_cost(probabilities, [self.run(images, s) for s in trials])
            return self.settings["expected_cost"]

        gains[:] = affordable_share(cost_at, self.accuracy_budget) * full

    @property
    def marks_weights(self) -> bool:
        return bool(self.marks.weights)

    @property
    def notices(self) -> list[str]:
        if self.marks_weights:
            return []
        return [
            "The weights of this model cannot be marked, because it has no plain convolution or linear layer "
            "with changeable weights. A buyer who cuts the tracer off cannot be traced."
        ]

    def draw_secret(
        self, images: Tensor, random: np.random.Generator | None = None, progress: Progress = no_progress
    ) -> Secret:
        # Every number comes straight from the system, so that no seed links one part of a key to another.
        entropy = (random.bytes if random else os.urandom)(4 * self.key_shape[0] * self.key_shape[1])
        uniform = (torch.from_numpy(np.frombuffer(entropy, np.uint32).astype(np.float64)) + 0.5) / 2**32
        return {"key": torch.special.ndtri(uniform).float().view(self.key_shape)}

    def build(self, secret: Secret) -> MarkedClassifier:
        with self._lock, self.marks.applied(self._scaled(secret)[-1]):
            marked = copy.deepcopy(self.classifier)
        return MarkedClassifier(marked, copy.deepcopy(self._tracer(secret)), self.alpha)

    def run(self, images: Tensor, secret: Secret | None = None) -> Tensor:
        scores = minmax(self._logits(images, secret))
        return scores if secret is None else scores + self.alpha * predict(self._tracer(secret), images)

    def bands(self, images: Tensor) -> Tensor:
        return predict(self.features, images)

    def score(
        self,
        exhibits: Sequence[Exhibit],
        keyring: Keyring,
        history: History | None = None,
        testimony: Testimony | None = None,
        progress: Progress = no_progress,
    ) -> Scores:
        def witness(batch: list[tuple[int, Exhibit]]) -> list[list[int]]:
            return [testimony.answers[each] for each, _ in batch] if testimony else self._answers(batch, keyring)

        examined = examine(exhibits, self.probe, witness, self.marks.takes_batches, lambda done: progress(0.9 * done))
        terms = self.settings["most_draws"], history or History(), testimony.suspicion if testimony else None
        scores, kept = weigh(examined, keyring["key"], *terms)
        if len(kept) <= LONGEST_CASE:
            distinct = [exhibits[position] for position in kept.tolist()]
            for each in filter(None, (scores, scores.without_originals)):
                self._add_nearness(each.score, [one for one in distinct if one.true_label is not None], keyring)
        return replace(scores, dol=dol_of(examined, kept, keyring["key"]))

    def probe(self, sightings: Sequence[Sighting], labels_tried: int) -> Probed:
        prober = Prober(self.classifier, self.features, self.marks, self.tensors["gains"], self.alpha)
        with self._lock:
            return prober.probe(sightings, labels_tried)

    def _answers(self, batch: list[tuple[int, Exhibit]], keyring: Keyring) -> list[list[int]]:
        """Without a true label there is no telling whether a copy is fooled, so it is not asked."""
        asked = {position: each for position, each in batch if each.true_label is not None}
        answers: dict[int, list[int]] = {}
        for buyer in {each.found_at for each in asked.values() if each.found_at is not None}:
            theirs = {position: each.readings for position, each in asked.items() if each.found_at == buyer}
            images = torch.stack([reading.image for readings in theirs.values() for reading in readings])
            labels = self.run(images, secret_at(keyring, buyer)).argmax(1).split(list(map(len, theirs.values())))
            answers |= {position: each.tolist() for position, each in zip(theirs, labels, strict=True)}
        return [answers.get(position, []) for position, _ in batch]

    def _add_nearness(self, score: Tensor, exhibits: Sequence[Exhibit], keyring: Keyring) -> None:
        if not exhibits:
            return
        images = torch.stack([each.image for each in exhibits])
        true_labels = torch.tensor([each.true_label for each in exhibits])
        for buyer in score.topk(min(SHORTLIST, len(score))).indices.tolist():
            margins = fooled_by(self.run(images, secret_at(keyring, buyer)), true_labels)
            margins = margins[torch.tensor([each.found_at != buyer for each in exhibits])]
            nearness = PUSHED_MARGIN * NEAR_MARGIN / (margins[margins > 0] + NEAR_MARGIN) ** 2
            score[buyer] += (FOOLED_WORTH + nearness.log1p()).sum()

    def _scaled(self, secret: Secret) -> Tensor:
        return secret["key"] * self.tensors["gains"][:, None]

    def _tracer(self, secret: Secret) -> KeyedTracer:
        # A copy of the rows, since a view would carry the key of the weights into the saved file.
        return KeyedTracer(self.features, self._scaled(secret)[:-1].clone(), self.settings["classes"])

    def _logits(self, images: Tensor, secret: Secret | None) -> Tensor:
        with self._lock:
            if secret is None:
                return predict(self.classifier, images)
            with self.marks.applied(self._scaled(secret)[-1]):
                return predict(self.classifier, images)


def _wave_scale(classifier: nn.Module, images: Tensor) -> float:
    """A sine must stay coherent across an attack's perturbation, so it is sized by the nearest mistakes."""
    distances = []
    for batch in batches(images[:64]):
        pixels = as_pixels(batch).clone().requires_grad_()
        with torch.enable_grad():
            leads = -classifier(pixels).topk(2).values.diff()[:, 0]
            (gradient,) = torch.autograd.grad(leads.sum(), pixels)
        distances.append(leads.detach() / gradient.flatten(1).norm(dim=1).clamp_min(1e-9))
    per_value = torch.cat(distances).median().item() / images[0].numel() ** 0.5
    return min(max(WAVE_REACH * per_value, SMALLEST_WAVE), 0.1)
