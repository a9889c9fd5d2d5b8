"""Check a seller's network against labelled samples, which also settle what its file leaves open."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from taggant import limits
from taggant.errors import InvalidInput, blaming_input
from taggant.options import ClassifierSpec, Framing, Preprocessing, validated
from taggant.tracing import torchscript
from taggant.tracing.copies import LUMA, accuracy, predict

from . import networks
from .framing import RESIZING
from .labels import plain
from .networks import INCEPTIONS, Network
from .samples import Samples, read_samples
from .wrapping import PixelClassifier, as_logits

KEPT_SAMPLE_BYTES = 96 * limits.MIB
KEPT_SAMPLES = 5000
# Under this share of the way from guessing to perfect, the normalisation or the class order is wrong.
LEAST_SKILL = 0.25
# torchvision's `transform_input` undoes this normalisation, and applies a mean and std of 0.5.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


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


def open_network(architecture: str | None, file: bytes | Path | None, trusted: bool) -> Network:
    """A path is a folder. Programs and pickles are opened only if `trusted`: on the command line."""
    if file is None:
        if not architecture:
            raise InvalidInput("give the model's weights, or the name of a pretrained model")
        return networks.pretrained(architecture.strip())
    if isinstance(file, Path):
        return networks.from_folder(file)
    if trusted and networks.is_program(file):
        return networks.from_program(file)
    return networks.from_weights(architecture, file, allow_pickle=trusted)


def inspect(network: Network, samples_path: Path, given: Preprocessing, most: int = KEPT_SAMPLES) -> Inspected:
    known = _known(network, given)
    resizing = RESIZING.model_copy(update={"mode": known.interpolation or RESIZING.mode})
    resize = None if known.resize == known.size else known.resize
    framing = Framing(resize=resize, resizing=resizing, crop_rounds_down=network.stated.get("crop_rounds_down", False))
    size = known.size or tuple(read_samples(samples_path, most=1).images.shape[2:])
    samples = read_samples(samples_path, known.size, min(most, KEPT_SAMPLE_BYTES // (3 * size[0] * size[1])), framing)
    if len(samples.images) < limits.FEWEST_SAMPLES:
        raise InvalidInput(f"there are {len(samples.images)} samples, and at least {limits.FEWEST_SAMPLES} are needed")

    grey, outputs = _try_out(network.module, samples.images[:5] / 255)
    orders = [known.class_names] if known.class_names else samples.class_orders(max(2, outputs))
    if len(orders[0]) != max(2, outputs):
        raise InvalidInput(f"there are {len(orders[0])} class names, and the model has {max(2, outputs)} classes")
    mean, std = known.mean or (0.0,), known.std or (1.0,)
    if grey and max(len(mean), len(std)) > 1:
        raise InvalidInput("the model takes one channel, so its mean and std are one number each")
    stated = ClassifierSpec(
        kind=network.kind,
        architecture=network.architecture,
        size=(size[0], size[1]),
        mean=mean,
        std=std,
        class_names=orders[0],
        grey=grey,
        luma=LUMA,
        gives_probabilities=False,
        **dict(framing),
    )
    tried = (each for spec in _normalisations(stated) for each in _tried(network, spec, samples, orders))
    _, found = max(tried, key=lambda each: (each[1].accuracy, each[0]))
    _check_skill(found.accuracy, len(orders[0]), normalised=known.mean is not None)
    found.notices.extend(network.notices + _notices(found, stated, known))
    return found


def _known(network: Network, given: Preprocessing) -> Preprocessing:
    """What the seller says prevails over what came with the network."""
    stated = {name: value for name, value in network.stated.items() if name in Preprocessing.model_fields}
    if given.size and "resize" in stated:
        # The same share of an image is kept at any size.
        sizes = (
            (given.size, stated["size"]) if len(stated["resize"]) == 2 else ([min(given.size)], [min(stated["size"])])
        )
        stated["resize"] = [side * new // old for side, new, old in zip(stated["resize"], *sizes, strict=True)]
    known = validated(Preprocessing, stated | given.model_dump(exclude_none=True))
    if known.resize:
        if not known.size:
            raise InvalidInput("give the input size too: it is what is kept of the centre after the resize")
        least = known.size if len(known.resize) == 2 else [min(known.size)]
        if any(side < wanted for side, wanted in zip(known.resize, least, strict=True)):
            raise InvalidInput("the resize must be at least the input size, which is cut from its centre")
    return known


def _normalisations(spec: ClassifierSpec) -> Iterator[ClassifierSpec]:
    yield spec
    if spec.kind == "torchvision" and spec.architecture in INCEPTIONS:
        mean, std = torch.tensor(spec.mean), torch.tensor(spec.std) / torch.tensor(IMAGENET_STD)
        mean = mean + std * (0.5 - torch.tensor(IMAGENET_MEAN))
        rounded = {name: tuple(round(x, 6) for x in each.tolist()) for name, each in (("mean", mean), ("std", std / 2))}
        yield spec.model_copy(update=rounded)


def _tried(
    network: Network, spec: ClassifierSpec, samples: Samples, orders: list[list[str]]
) -> Iterator[tuple[float, Inspected]]:
    """For each order of the classes, with the log-likelihood of the labels."""
    started = time.perf_counter()
    with torchscript.unoptimised():
        scores = predict(PixelClassifier(network.module, spec), samples.images).reshape(len(samples.images), -1)
    seconds, has_one_output = (time.perf_counter() - started) / len(scores), scores.shape[1] == 1
    is_whole = scores.max() <= 1 if has_one_output else (scores.sum(1) - 1).abs().max() < 1e-3
    outputs = {"gives_probabilities": bool(scores.min() >= 0 and is_whole), "has_one_output": has_one_output}
    logits = as_logits(scores, *outputs.values())
    for names in orders:
        spec, labels = spec.model_copy(update=outputs | {"class_names": names}), _labels_of(samples, names)
        classifier = PixelClassifier(network.module, spec).requires_grad_(False)
        found = Inspected(classifier, spec, network, samples.images, labels, accuracy(logits, labels), seconds, [])
        yield -float(functional.cross_entropy(logits, labels)), found


def _labels_of(samples: Samples, names: list[str]) -> Tensor:
    """An .npz may list the model's classes in another order."""
    labels, stated = samples.indices(names), samples.stated_classes
    if stated and stated != names and {*map(plain, stated)} == {*map(plain, names)}:
        return torch.tensor([list(map(plain, names)).index(plain(name)) for name in stated])[labels]
    return labels


def _try_out(network: nn.Module, pixels: Tensor) -> tuple[bool, int]:
    """Whether the network takes one channel, and how many scores it gives an image."""
    grey = next((p.shape[1] == 1 for p in network.parameters() if p.dim() == 4), False)
    pixels = pixels[:, :1] if grey else pixels
    what = f"the model does not run on batches of 1 and 5 images of {pixels.shape[2]} x {pixels.shape[3]}"
    with blaming_input(what), torch.no_grad(), torchscript.unoptimised():
        scores, first = network(pixels), network(pixels[:1])
    if not isinstance(scores, Tensor) or scores.dim() not in (1, 2) or len(scores) != len(pixels):
        raise InvalidInput("the model must return one tensor with a row of class scores for each image")
    if not 1 <= (outputs := scores[0].numel()) <= limits.MOST_CLASSES:
        raise InvalidInput(f"the model gives {outputs} scores; it must have 2 to {limits.MOST_CLASSES} classes")
    if not scores.isfinite().all():
        raise InvalidInput("the model's scores are not finite")
    if not torch.allclose(first, scores[:1], rtol=1e-3, atol=1e-3 * scores.abs().max().item()):
        raise InvalidInput("the model's answer depends on the rest of the batch; save it in eval mode")
    return grey, outputs


def _check_skill(measured: float, classes: int, normalised: bool) -> None:
    guessing = 100 / classes
    if measured < guessing + LEAST_SKILL * (100 - guessing):
        advice = "check its mean and std" if normalised else "give its mean and std if it needs them"
        raise InvalidInput(
            f"the model gets only {measured:.1f}% of the samples right; {advice}, "
            "and check its input size and the order of its class names"
        )


def _notices(found: Inspected, stated: ClassifierSpec, known: Preprocessing) -> list[str]:
    notices, names = [], found.spec.class_names
    if known.mean is None and stated.architecture:
        notices.append("No normalisation was given, so none is applied. Check that the accuracy is what you expect.")
    if found.spec.mean != stated.mean:
        notices.append("It fits the samples better with transform_input, which is now part of its mean and std.")
    if names != stated.class_names:
        notices.append(f"It fits the samples better with its classes in the order {', '.join(names[:4])} and so on.")
    if len(found.labels) < 500:
        notices.append(
            f"With only {len(found.labels)} samples the cost in accuracy is a rough estimate. 1,000 is better."
        )
    return notices
