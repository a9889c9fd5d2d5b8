"""The forms in which an adversarial example reaches a seller."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from taggant.tracing.copies import Predictor
from taggant.tracing.wear import through_jpeg

FARTHEST_PUSH = 4.0
PUSHES = torch.logspace(0, 1, 25, base=FARTHEST_PUSH).tolist()
REFINEMENTS = 6

Codec = Callable[[Tensor], Tensor]


def as_png(images: Tensor) -> Tensor:
    """PNG loses nothing but the rounding."""
    return (images.clamp(0, 1) * 255).round() / 255


def as_jpeg(subsampling: str) -> Codec:
    return partial(through_jpeg, quality=90, subsampling=subsampling)


# Each form's codec, and whether it must fool the victim rather than the source.
FORMS: dict[str, tuple[Codec, bool]] = {
    "saved": (as_png, False),
    "harmful": (as_png, True),
    "harmful-jpeg": (as_jpeg("4:4:4"), True),
    "harmful-jpeg-subsampled": (as_jpeg("4:2:0"), True),
}


def push(
    model: Predictor, originals: Tensor, examples: Tensor, labels: Tensor, codec: Codec, may_stretch: bool = True
) -> tuple[Tensor, Tensor]:
    """Stretch each perturbation just until its decoded file fools the model. Gives images, and which did."""
    results = codec(examples)
    short, enough = torch.ones(len(labels)), torch.full((len(labels),), torch.inf)

    def attempt(which: Tensor, factors: Tensor) -> None:
        if not which.any():
            return
        stretched = codec(torch.lerp(originals[which], examples[which], factors[which].view(-1, 1, 1, 1)))
        fooled = torch.zeros_like(which)
        fooled[which] = model(stretched).argmax(1) != labels[which]
        results[fooled], enough[fooled] = stretched[fooled[which]], factors[fooled]
        short[which & ~fooled] = factors[which & ~fooled]

    for factor in PUSHES if may_stretch else PUSHES[:1]:
        attempt(enough.isinf(), torch.full_like(short, factor))
    for _ in range(REFINEMENTS):
        attempt(enough.isfinite() & (enough > 1), (short + enough) / 2)
    return results, enough.isfinite()
