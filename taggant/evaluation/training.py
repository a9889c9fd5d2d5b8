"""Train a main classifier with cross-entropy and Adam, as the paper does."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from taggant.errors import InvalidInput, blaming_input
from taggant.inputs import networks
from taggant.inputs.own_networks import described_weights
from taggant.inputs.samples import Samples, read_samples
from taggant.options import Training
from taggant.progress import Progress
from taggant.tracing.copies import accuracy, as_pixels, predict
from taggant.tracing.devices import chosen_device

FOR_SMALL_IMAGES = {"small": "taggant/small", "resnet18": "taggant/resnet18", "vgg16": "taggant/vgg16"}
FOR_LARGE_IMAGES = {"resnet50": "timm/resnet50", "vgg19": "timm/vgg19_bn"}
# timm's names. The nets for small images have other first layers, so only the rest is taken over.
PRETRAINED = {
    "resnet18": "resnet18.a1_in1k",
    "vgg16": "vgg16_bn",
    "resnet50": "resnet50.a1_in1k",
    "vgg19": "vgg19_bn",
}
DATA_SETS = ("cifar10", "gtsrb")
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Trained:
    # What `taggant models add --file` takes.
    file: bytes
    accuracy: float
    held_out: int


def train(data: str, options: Training, downloads: Path, progress: Progress) -> Trained:
    """`data` is a path to samples, or one of DATA_SETS."""
    side = options.size or (32 if options.architecture in FOR_SMALL_IMAGES else 224)
    fetched = data in DATA_SETS and not Path(data).exists()
    samples = _fetch(data, side, downloads) if fetched else read_samples(Path(data), (side, side))
    names = samples.class_names()
    images, labels = samples.images, samples.indices(names)
    held_out = max(1, int(HELD_OUT_SHARE * len(labels)))
    if len(names) < 2 or len(labels) - held_out < 2:
        raise InvalidInput("training needs at least two classes and three images")

    torch.manual_seed(options.seed)
    device, architecture = chosen_device(), (FOR_SMALL_IMAGES | FOR_LARGE_IMAGES)[options.architecture]
    network = _network(architecture, len(names), options).to(device)
    some = as_pixels(images[:2000])
    mean, std = some.mean((0, 2, 3)), some.std((0, 2, 3)).clamp_min(0.01)

    def classify(pixels: Tensor) -> Tensor:
        normalised = (pixels - mean.to(device).view(3, 1, 1)) / std.to(device).view(3, 1, 1)
        return network(normalised.contiguous(memory_format=torch.channels_last))

    inputs, targets = images[held_out:].to(device), labels[held_out:].to(device)
    # Equal batches, since batch norm cannot train on a last one of a single image.
    batch_count = min(math.ceil(len(targets) / options.batch), len(targets) // 2)
    steps = options.epochs * batch_count
    optimiser = torch.optim.Adam(network.parameters(), options.learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, 2 - 2 * step / steps) if options.anneal else 1
    )
    for epoch in range(options.epochs):
        for index, chosen in enumerate(torch.randperm(len(targets)).tensor_split(batch_count), 1):
            optimiser.zero_grad()
            pixels = _augmented(as_pixels(inputs[chosen]), options.flip)
            functional.cross_entropy(classify(pixels), targets[chosen]).backward()
            optimiser.step()
            schedule.step()
            progress((epoch * batch_count + index) / steps)

    network.eval()
    description = {"size": [side, side], "mean": mean.tolist(), "std": std.tolist(), "class_names": names}
    file = described_weights(network.state_dict(), description | {"architecture": architecture})
    return Trained(file, accuracy(predict(classify, images[:held_out], device), labels[:held_out]), held_out)


def _network(architecture: str, classes: int, options: Training) -> nn.Module:
    library, name = architecture.split("/")
    network = networks.build("taggant" if library == "taggant" else "timm", name, classes)
    if options.pretrained:
        if options.architecture not in PRETRAINED:
            raise InvalidInput(f"there are no pretrained weights for {options.architecture}")
        learned = networks.pretrained(PRETRAINED[options.architecture]).module.state_dict()
        own = network.state_dict()
        fitting = {key: value for key, value in learned.items() if key in own and own[key].shape == value.shape}
        network.load_state_dict(fitting, strict=False)
    return network.train()


def _augmented(pixels: Tensor, flip: bool) -> Tensor:
    side = pixels.shape[-1]
    reach = side // 8
    top, left = torch.randint(2 * reach + 1, (2,)).tolist()
    moved = functional.pad(pixels, [reach] * 4, "reflect")[..., top : top + side, left : left + side]
    return (
        torch.where(torch.rand(len(moved), 1, 1, 1, device=moved.device) < 0.5, moved.flip(3), moved) if flip else moved
    )


def _fetch(name: str, side: int, downloads: Path) -> Samples:
    from torchvision import datasets

    with blaming_input(f"{name} could not be downloaded"):
        source = (datasets.CIFAR10 if name == "cifar10" else datasets.GTSRB)(str(downloads), download=True)
    # GTSRB lists one sign after another, and the first tenth is held out.
    pairs = [source[index] for index in np.random.default_rng(0).permutation(len(source))]
    images = torch.from_numpy(np.stack([np.asarray(image.resize((side, side))) for image, _ in pairs]))
    labels = [f"#{label}" for _, label in pairs]
    return Samples(images.permute(0, 3, 1, 2), labels, getattr(source, "classes", None), frozenset(labels))
