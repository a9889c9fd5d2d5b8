"""A seller's network as a classifier of RGB pixels in [0, 1], checked against labelled samples."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from taggant import limits
from taggant.errors import InvalidInput, blaming_input
from taggant.options import ClassifierSpec, Preprocessing, validated
from taggant.tracing import Recipe, load_recipe, torchscript
from taggant.tracing.catalog import drift_of
from taggant.tracing.copies import LUMA, accuracy, predict

from . import networks
from .images import RESIZING
from .labels import plain
from .networks import Network
from .samples import read_samples

KEPT_SAMPLE_BYTES = 96 * limits.MIB
KEPT_SAMPLES = 5000
# Under this share of the way from guessing to perfect, the normalisation or the class order is wrong.
LEAST_SKILL = 0.25


class PixelClassifier(nn.Module):
    mean: Tensor
    std: Tensor
    luma: Tensor

    def __init__(self, network: nn.Module, spec: ClassifierSpec) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", spec.mean), ("std", spec.std), ("luma", spec.luma)):
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1))
        # Not `eval()`, which an exported network refuses. The network is in that mode already.
        self.training = False
        self.grey = spec.grey
        self.gives_probabilities = spec.gives_probabilities

    def forward(self, pixels: Tensor) -> Tensor:
        if self.grey:
            pixels = (pixels * self.luma).sum(1, keepdim=True)
        scores = self.network((pixels - self.mean) / self.std)
        # Probabilities are flat away from a boundary, and would leave a tracer nothing to decide.
        return scores.clamp_min(1e-30).log() if self.gives_probabilities else scores


@dataclass(frozen=True)
class Inspected:
    classifier: nn.Module
    spec: ClassifierSpec
    network: Network
    # uint8 at the model's size, and class indices.
    images: Tensor
    labels: Tensor
    accuracy: float
    seconds_an_image: float
    notices: list[str]


def open_network(architecture: str | None, file: bytes | None, trusted: bool) -> Network:
    """Programs and pickles are opened only if `trusted`: for somebody who already has the server."""
    if file is None:
        if not architecture:
            raise InvalidInput("give a model file, or an architecture")
        return networks.pretrained(architecture)
    if trusted and networks.is_program(file):
        return networks.from_program(file)
    return networks.from_weights(architecture, file, allow_pickle=trusted)


def restore_classifier(spec: ClassifierSpec, stored: bytes) -> nn.Module:
    return PixelClassifier(networks.restore(spec.kind, spec.architecture, stored), spec).requires_grad_(False)


def restore_recipe(
    spec: ClassifierSpec, network: bytes, recipe: bytes, check_otherwise: Callable[[Recipe], str | None] | None = None
) -> Recipe:
    """A registered model from its stored files. Raises Drifted if today's libraries make something else of them."""
    try:
        with blaming_input("its network cannot be built"):
            classifier = restore_classifier(spec, network)
    except InvalidInput as error:
        raise drift_of(recipe, str(error)) from error
    return load_recipe(recipe, classifier, check_otherwise)


def inspect(network: Network, samples_path: Path, given: Preprocessing, most: int = KEPT_SAMPLES) -> Inspected:
    stated = {name: value for name, value in network.stated.items() if name in Preprocessing.model_fields}
    known = validated(Preprocessing, stated | given.model_dump(exclude_none=True))
    size = known.size or tuple(read_samples(samples_path, most=1).images.shape[2:])
    samples = read_samples(samples_path, known.size, min(most, KEPT_SAMPLE_BYTES // (3 * size[0] * size[1])))
    if len(samples.images) < limits.FEWEST_SAMPLES:
        raise InvalidInput(f"there are {len(samples.images)} samples, and at least {limits.FEWEST_SAMPLES} are needed")

    grey, scores = _try_out(network.module, samples.images[:5] / 255)
    names = known.class_names or samples.class_names(scores.shape[1])
    if len(names) != scores.shape[1]:
        raise InvalidInput(f"there are {len(names)} class names, and the model has {scores.shape[1]} classes")
    mean, std = known.mean or (0.0,), known.std or (1.0,)
    if grey and max(len(mean), len(std)) > 1:
        raise InvalidInput("the model takes one channel, so its mean and std are one number each")
    spec = ClassifierSpec(
        kind=network.kind,
        architecture=network.architecture,
        size=(size[0], size[1]),
        mean=mean,
        std=std,
        class_names=names,
        grey=grey,
        luma=LUMA,
        resizing=RESIZING,
        gives_probabilities=bool(scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-3),
    )
    classifier, labels = PixelClassifier(network.module, spec).requires_grad_(False), samples.indices(names)
    if samples.stated_classes and {*map(plain, samples.stated_classes)} == {*map(plain, names)}:
        order = torch.tensor([list(map(plain, names)).index(plain(name)) for name in samples.stated_classes])
        labels = labels if samples.stated_classes == names else order[labels]
    started = time.perf_counter()
    with torchscript.unoptimised():
        measured = accuracy(predict(classifier, samples.images), labels)
    seconds = (time.perf_counter() - started) / len(labels)
    _check_skill(measured, len(names), normalised=known.mean is not None)
    return Inspected(
        classifier, spec, network, samples.images, labels, measured, seconds, _notices(network, known, labels)
    )


def _try_out(network: nn.Module, pixels: Tensor) -> tuple[bool, Tensor]:
    """Whether the network takes one channel, and its scores."""
    grey = next((p.shape[1] == 1 for p in network.parameters() if p.dim() == 4), False)
    pixels = pixels[:, :1] if grey else pixels
    what = f"the model does not run on batches of 1 and 5 images of {pixels.shape[2]} x {pixels.shape[3]}"
    with blaming_input(what), torch.no_grad(), torchscript.unoptimised():
        scores, first = network(pixels), network(pixels[:1])
    if not isinstance(scores, Tensor) or scores.dim() != 2 or len(scores) != len(pixels):
        raise InvalidInput("the model must return one tensor with a row of class scores for each image")
    if not 2 <= scores.shape[1] <= limits.MOST_CLASSES:
        raise InvalidInput(f"the model gives {scores.shape[1]} scores; it must have 2 to {limits.MOST_CLASSES} classes")
    if not scores.isfinite().all():
        raise InvalidInput("the model's scores are not finite")
    if not torch.allclose(first, scores[:1], rtol=1e-3, atol=1e-3 * scores.abs().max().item()):
        raise InvalidInput("the model's answer depends on the rest of the batch; save it in eval mode")
    return grey, scores


def _check_skill(measured: float, classes: int, normalised: bool) -> None:
    guessing = 100 / classes
    if measured < guessing + LEAST_SKILL * (100 - guessing):
        advice = "check its mean and std" if normalised else "give its mean and std if it needs them"
        raise InvalidInput(
            f"the model gets only {measured:.1f}% of the samples right; {advice}, "
            "and check its input size and the order of its class names"
        )


def _notices(network: Network, known: Preprocessing, labels: Tensor) -> list[str]:
    notices = []
    if network.public:
        notices.append("These weights are public. Anybody can attack the unmarked model, and that cannot be traced.")
    if known.mean is None and network.architecture:
        notices.append("No normalisation was given, so none is applied. Check that the accuracy is what you expect.")
    if len(labels) < 500:
        notices.append(f"With only {len(labels)} samples the cost in accuracy is a rough estimate. 1,000 is better.")
    return notices
