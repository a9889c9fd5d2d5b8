"""What a dishonest buyer does with its file."""

from dataclasses import dataclass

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
) -> list[Forgery]:
    """Attack the first `count` images that the copy gets right, and keep those that fool it as a PNG."""
    model = torchscript.load_for_queries(file) if name in LABEL_ONLY else torchscript.load(file)
    model = model.classifier if cut else model  # type: ignore[assignment]
    images, labels = images[: 2 * count + 5], labels[: 2 * count + 5]
    right = (predict(model, images).argmax(1) == labels).nonzero().flatten()[:count]
    originals, labels = images[right], labels[right]
    outcome = attack(name, model, originals, labels, seed=0, budget=budget)
    saved, fooled = push(lambda pixels: predict(model, pixels), originals, outcome.images, labels, as_png)
    answers = predict(model, saved).argmax(1)
    return [
        Forgery(png_of(saved[index]), int(labels[index]), int(answers[index]), png_of(originals[index]))
        for index in fooled.nonzero().flatten().tolist()
    ]
