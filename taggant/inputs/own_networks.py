"""Architectures for 32 x 32 images, which the model libraries lack, and the file that `train` writes."""

import json
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import safetensors.torch
from torch import Tensor, nn

METADATA_KEY = "taggant"


def small(classes: int) -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *block(3, 24, 2),
        *block(24, 48, 2),
        *block(48, 48, 1),
        *block(48, 96, 2),
        *block(96, 96, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(96, classes),
    )


def resnet18(classes: int) -> nn.Module:
    import torchvision

    network = torchvision.models.resnet18(num_classes=classes)
    # The ImageNet stem would leave 8 x 8 of a small image.
    network.conv1 = nn.Conv2d(3, 64, 3, 1, 1, bias=False)
    network.maxpool = nn.Identity()
    return network


def vgg16(classes: int) -> nn.Module:
    from torchvision.models import vgg

    features = vgg.make_layers(vgg.cfgs["D"], batch_norm=True)
    # Named as timm names it, so that pretrained weights fit.
    return nn.Sequential(
        OrderedDict(features=features, pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(512, classes))
    )


BUILDERS: dict[str, Callable[[int], nn.Module]] = {"small": small, "resnet18": resnet18, "vgg16": vgg16}


def described_weights(weights: dict[str, Tensor], description: dict[str, Any]) -> bytes:
    """Safetensors that also say what network they are for."""
    weights = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
    return safetensors.torch.save(weights, {METADATA_KEY: json.dumps(description)})


def description_in(file: bytes) -> dict[str, Any]:
    # safetensors reads metadata only from a path.
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    return dict(json.loads(header.get("__metadata__", {}).get(METADATA_KEY, "{}")))
