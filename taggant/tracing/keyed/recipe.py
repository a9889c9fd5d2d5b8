import copy
import math
import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from taggant.errors import InvalidInput
from taggant.offers import KEYED
from taggant.progress import Progress, no_progress

from ..copies import MarkedClassifier, as_pixels, batches, combined, fooled_by, minmax, predict
from ..cost import under_each_condition
from ..evidence import Exhibit
from ..history import History
from ..recipe import MOST_DRAWS, SHORTLIST, Clue, Keyring, Recipe, Scores, Secret, Testimony, secret_at
from ..wear import CLEAN
from .clues import KeyedProbes, clue_in_weights
from .features import BANDS, Features, KeyedTracer, fit_features, smooth_part
from .layout import LAYOUTS
from .marks import Marks
from .probe import Probed, Prober, Sighting, read_by
from .scoring import LONGEST_CASE, examine, weigh
from .shaping import Examples, fit_marks
from .significance import products_of, surprise
from .strength import PLANNED_NOISE, affordable_share, planned_gains

# Numbers in a key for each band and mark. A score cannot pass its square root.
KEY_LENGTH = 1024
KEY_LAYOUT = "repeating"
# A faint image is fooled by a faint perturbation, so its waves are steeper, down to this contrast.
LEAST_CONTRAST = 0.07
# The tracer's weight is a share of an image's reach, and of at least this many times the usual lead.
LEAST_REACH = 1.5
# Sines that turn a radian in this share of the distance to the nearest mistake are about as steep as the classifier.
# Those of the first band must outlast a JPEG of good quality, and those of the second the rounding to 8 bits and
# the last steps of a strong attack. These are as large as the first at this side, and shrink on larger images.
WAVE_SHARE = 0.03
SMALLEST_WAVES = (0.013, 0.0045)
SMALL_SIDE = 32
LARGEST_WAVE = 0.1
FITTED_PIXELS = 2000 * 48 * 48
LEAST_ATTACKED = 24
TRIAL_KEYS = 12
LEAST_TRIAL_KEYS = 4

# A minimal attack stops just past its own copy's boundary, where a stranger's copy seldom lies. These are the
# usual margins of such an attack and of any other mistake, and what a mistake as such adds to a score.
# They reorder the shortlist, and never touch a p-value.
NEAR_MARGIN = 0.0007
PUSHED_MARGIN = 0.3
FOOLED_WORTH = 2.0
# The score and the lean count one thing twice, so nearness does too.
NEARNESS_WEIGHT = 2.0
# Any attack ends where its own copy errs more than the unmarked classifier does, which counts in these units.
USUAL_LEAN = 0.025
MOST_LEAN = 5.0
# A buyer who trails by more than this for each image cannot come first, so its copy is not run.
MOST_NEARNESS = FOOLED_WORTH + NEARNESS_WEIGHT * math.log1p(PUSHED_MARGIN / NEAR_MARGIN) + MOST_LEAN


@dataclass
class KeyedRecipe(Recipe):
    """A secret is one standard normal `key`: a row for each band of the tracer, and then one for each mark."""

    offer = KEYED
    scoring = 3
    implied_settings: ClassVar = {
        1: {"most_draws": 3, "least_contrast": 0.07, "key_layout": "repeating"}
        | {"second_band": "tanh", "least_reach": None, "deep_layers": None, "takes_batches": False}
    }

    def __post_init__(self) -> None:
        self.key_shape = (len(self.tensors["gains"]), self.settings["key_length"])
        self.features = Features(self.tensors, self.settings)
        self.marks = Marks.stored(self.classifier, self.settings, self.tensors)
        # The classifier is marked in place while a buyer's margin is measured.
        self._lock = threading.RLock()

    @classmethod
    def fit(
        cls,
        classifier: nn.Module,
        images: Tensor,
        labels: Tensor,
        alpha: float,
        accuracy_budget: float,
        progress: Progress = no_progress,
    ) -> Self:
        count = min(2000, max(200, FITTED_PIXELS // images[0, 0].numel()))
        few = max(LEAST_ATTACKED, min(count // 10, len(images) // 6))
        conditions = under_each_condition(partial(predict, classifier), images[:count], labels[:count], count // 2)
        progress(0.1)
        clean, classes = conditions[CLEAN], conditions[CLEAN].logits.shape[1]
        length, doubts = max(KEY_LENGTH, classes + classes % 2), clean.logits[clean.doubtful]
        doubtful = Examples.of(clean.images[clean.doubtful], doubts, doubts.argmax(1))
        some = clean.images[: count // 4]
        marks = fit_marks(
            classifier, some, doubtful, few, LAYOUTS[KEY_LAYOUT], length, lambda done: progress(0.1 + 0.55 * done)
        )
        quiet, deep = marks.rows
        tensors = fit_features(clean.images, *_wave_scales(classifier, some[:few]), LEAST_CONTRAST)
        tensors |= quiet.tensors("mark") | deep.tensors("deep") | {"gains": torch.zeros(len(PLANNED_NOISE))}
        settings = {
            "classes": classes,
            "size": list(images.shape[2:]),
            "key_length": length,
            "key_layout": KEY_LAYOUT,
            "least_contrast": LEAST_CONTRAST,
            "second_band": "sine",
            "least_reach": max(1e-12, LEAST_REACH * clean.leads.median().item()),
            "marked_layers": [layer.name for layer in quiet.layers],
            "deep_layers": [layer.name for layer in deep.layers],
            "takes_batches": marks.takes_batches,
            "most_draws": MOST_DRAWS,
        }
        recipe = cls(classifier, alpha, accuracy_budget, settings, tensors)
        random = np.random.default_rng(0)
        keys = torch.stack([recipe.draw_secret(images, random)["key"] for _ in range(TRIAL_KEYS)])
        gains = planned_gains(recipe._run_scaled, keys, clean, conditions["noisy"], few)
        tried = keys[: max(LEAST_TRIAL_KEYS, TRIAL_KEYS * count // 2000)] * gains[:, None]
        share, costs = affordable_share(
            recipe._run_scaled, tried, conditions, accuracy_budget, lambda done: progress(0.75 + 0.25 * done)
        )
        tensors["gains"], settings["costs"] = share * gains, {name: asdict(cost) for name, cost in costs.items()}
        return recipe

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
        key = self._scaled(secret)
        with self._lock, self.marks.applied(key[BANDS:]):
            marked = copy.deepcopy(self.classifier)
        return MarkedClassifier(marked, copy.deepcopy(self._tracer(key)), self.alpha, self.settings["least_reach"])

    def run(self, images: Tensor, secret: Secret | None = None) -> Tensor:
        if secret is not None:
            return self._run_scaled(images, self._scaled(secret))
        with self._lock:
            return combined(self.unmarked_logits(images), 0, self.settings["least_reach"])

    def margins(self, images: Tensor, true_labels: Tensor, secret: Secret | None = None) -> Tensor:
        scores, least = self.run(images, secret), self.settings["least_reach"]
        return fooled_by(scores if least is None else minmax(scores, least), true_labels)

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
        return scores

    def clue_in_weights(self, tensors: Sequence[Tensor]) -> Clue:
        if not self.marks_weights:
            raise InvalidInput("the weights of this model are not marked, so a file tells nothing; use probes")
        with self._lock:
            return clue_in_weights(self.marks, self.tensors["gains"], tensors)

    def read_probes(self, probes: Iterable[Tensor]) -> KeyedProbes:
        classes, vectors = [], []
        for images in (few for batch in probes for few in batch.split(len(batch) if self.marks.takes_batches else 1)):
            with self._lock:
                classes.append(predict(self.classifier, images).topk(2).indices)
                contrasts = -functional.one_hot(classes[-1], self.settings["classes"]).float().diff(dim=1)
                rows = read_by(self.bands(images), contrasts), self.marks.directions(images, contrasts)
            vectors.append(functional.normalize(torch.cat(rows, 2)[:, 0], dim=2).half())
        return KeyedProbes(torch.cat(classes), torch.cat(vectors))

    def score_clue(self, clue: Clue, keyring: Keyring) -> Tensor:
        return surprise(products_of(keyring["key"], clue.direction[None])[:, 0])

    def probe(self, sightings: Sequence[Sighting], labels_tried: int) -> Probed:
        prober = Prober(
            self.unmarked_logits,
            self.features,
            self.marks,
            self.tensors["gains"],
            self.alpha,
            self.settings["least_reach"],
        )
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
        leading = score.topk(min(SHORTLIST, len(score)))
        shortlist = leading.indices[leading.values >= leading.values[0] - MOST_NEARNESS * len(exhibits)].tolist()
        if not exhibits or len(shortlist) == 1:
            return
        images = torch.stack([each.image for each in exhibits])
        true_labels = torch.tensor([each.true_label for each in exhibits])
        bare = self.margins(images, true_labels)
        for buyer in shortlist:
            margins = self.margins(images, true_labels, secret_at(keyring, buyer))
            elsewhere = torch.tensor([each.found_at != buyer for each in exhibits])
            leans, margins = (margins - bare)[elsewhere] / USUAL_LEAN, margins[elsewhere]
            nearness = PUSHED_MARGIN * NEAR_MARGIN / (margins[margins > 0] + NEAR_MARGIN) ** 2
            score[buyer] += (FOOLED_WORTH + NEARNESS_WEIGHT * nearness.log1p()).sum()
            score[buyer] += (leans + 1).clamp(0, MOST_LEAN).sum()

    def _scaled(self, secret: Secret) -> Tensor:
        return secret["key"] * self.tensors["gains"][:, None]

    def _tracer(self, scaled_key: Tensor) -> KeyedTracer:
        return KeyedTracer(self.features, scaled_key[:BANDS], self.settings["classes"])

    def _run_scaled(self, images: Tensor, scaled_key: Tensor) -> Tensor:
        with self._lock, self.marks.applied(scaled_key[BANDS:]):
            logits = predict(self.classifier, images)
        return combined(logits, self.alpha * predict(self._tracer(scaled_key), images), self.settings["least_reach"])


def _wave_scales(classifier: nn.Module, images: Tensor) -> tuple[float, float]:
    """For the two bands of sines, from the distance to the nearest mistake along the smooth frequencies."""
    distances = []
    for batch in batches(images):
        pixels = as_pixels(batch).clone().requires_grad_()
        with torch.enable_grad():
            leads = -classifier(pixels).topk(2).values.diff()[:, 0]
            (gradient,) = torch.autograd.grad(leads.sum(), pixels)
        distances.append(leads.detach() / smooth_part(gradient).flatten(1).norm(dim=1).clamp_min(1e-9))
    wave = min(WAVE_SHARE * torch.cat(distances).median().item(), LARGEST_WAVE)
    first, second = SMALLEST_WAVES
    return max(wave, first), max(wave, second, first * min(1, SMALL_SIDE / min(images.shape[2:])))
