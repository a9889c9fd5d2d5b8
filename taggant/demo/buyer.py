"""What a dishonest buyer does with its file."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from taggant.evaluation.attacks import attack
from taggant.evaluation.experiments import LABEL_ONLY, AttackName
from taggant.evaluation.forms import as_png, push
from taggant.inputs.images import png_of
from taggant.tracing import torchscript
from taggant.tracing.copies import predict


@dataclass(frozen=True)
class Forgery:
    png: bytes
    true_label: int
    attacked_label: int
    original: bytes


def forge(
    file: bytes,
    name: AttackName,
    images: Tensor,
    labels: Tensor,
    count: int,
    budget: int | None = None,
    cut: bool = False,
    victim: bytes | None = None,
) -> list[Forgery]:
    """Attack the first `count` images that the copy gets right. Keep those that fool it, or `victim`, as PNGs."""
    model = torchscript.load_for_queries(file) if name in LABEL_ONLY else torchscript.load(file)
    model = model.classifier if cut else model  # type: ignore[assignment]
    images, labels = images[: 2 * count + 5], labels[: 2 * count + 5]
    right = (predict(model, images).argmax(1) == labels).nonzero().flatten()[:count]
    originals, labels = images[right], labels[right]
    outcome = attack(name, model, originals, labels, seed=0, budget=budget)
    target = partial(predict, torchscript.load(victim) if victim else model)
    saved, fooled = push(target, originals, outcome.images, labels, as_png)
    answers = target(saved).argmax(1)
    return [
        Forgery(png_of(saved[index]), int(labels[index]), int(answers[index]), png_of(originals[index]))
        for index in fooled.nonzero().flatten().tolist()
    ]
