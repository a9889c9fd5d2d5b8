"""The method of Cheng, Min, Sun and Chen (ICML 2023), written from its description, as a baseline.

Each copy zeroes some secret values of its input, and its first layers are fine-tuned to do without them. An attack
has no reason to change those values.
"""

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.functional import gaussian_blur

from taggant.tracing import Exhibit, Secret
from taggant.tracing.copies import as_pixels, fooled_by, predict

MASKED_VALUES = 100
EPOCHS = 10
# Left open by the description.
HEAD_LAYERS = 2
BATCH = 64
LEARNING_RATE = 1e-3
WEIGHTS_TRIED = (0, 1, 3)


class Masked(nn.Module):
    mask: Tensor

    def __init__(self, classifier: nn.Module, mask: Tensor, zero: float) -> None:
        super().__init__()
        self.classifier, self.zero = classifier, zero
        self.register_buffer("mask", mask)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier((pixels - self.zero) * self.mask + self.zero)


@dataclass(frozen=True)
class Cheng:
    """A secret is a `mask`, and the weights of the first layers."""

    classifier: nn.Module
    # What a masked value becomes: black if it is zeroed before the image is normalised, and grey if after.
    zero: float

    def draw_secret(self, images: Tensor, labels: Tensor, random: np.random.Generator) -> Secret:
        """It learns the labels and the unmarked classifier's answers alike, which keeps the most accuracy."""
        model = self.build({"mask": draw_mask(images.shape[1:], random)})
        head = dict([each for each in model.classifier.named_parameters() if each[1].dim() > 1][:HEAD_LAYERS])
        answers = predict(self.classifier, images).softmax(1)
        targets = (answers + functional.one_hot(labels, answers.shape[1])) / 2
        optimiser = torch.optim.Adam([weight.requires_grad_() for weight in head.values()])
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, EPOCHS * -(-len(images) // BATCH))
        for _ in range(EPOCHS):
            for chosen in torch.from_numpy(random.permutation(len(images))).split(BATCH):
                optimiser.zero_grad()
                functional.cross_entropy(model(as_pixels(images[chosen])), targets[chosen]).backward()
                optimiser.step()
                schedule.step()
        return {"mask": model.mask} | {name: weight.detach() for name, weight in head.items()}

    def build(self, secret: Secret) -> Masked:
        model = Masked(copy.deepcopy(self.classifier), secret["mask"], self.zero)
        model.classifier.load_state_dict(secret, strict=False)
        return model

    def signs(self, exhibit: Exhibit, masks: Tensor, copies: Sequence[nn.Module]) -> Tensor:
        """What speaks for each buyer being the source, shaped (buyers, signs). The buyers take the copies in turn.

        The signs are how far its copy is fooled, and how little the image seems changed under its mask.
        """
        image, label = exhibit.image[None], torch.tensor([exhibit.true_label])
        margins = torch.cat([fooled_by(predict(each, image), label) for each in copies])
        if exhibit.original is None:
            pixels, grain = image.clone().requires_grad_(), image - gaussian_blur(image, [3, 3])
            (gradient,) = torch.autograd.grad(fooled_by(self.classifier(pixels), label).sum(), pixels)
            changes = torch.cat([grain.abs(), grain * (gradient - gaussian_blur(gradient, [3, 3])).sign()])
        else:
            changes = torch.cat([(change := (image - exhibit.original).abs()), (change > 0).float()])
        untouched = -(1 - masks).flatten(1) @ changes.flatten(1).T
        turns = [0, *(1 + number % (len(copies) - 1) for number in range(len(masks) - 1))]
        signs = torch.cat([untouched, margins[turns, None]], 1)
        return (signs - signs.mean(0)) / signs.std(0).clamp_min(1e-9)


def draw_mask(shape: Sequence[int], random: np.random.Generator) -> Tensor:
    mask = torch.ones(*shape)
    mask.view(-1)[random.choice(mask.numel(), MASKED_VALUES, replace=False)] = 0
    return mask


def best_case(signs: Tensor) -> list[bool]:
    """Whether the first buyer leads in each case, under the weights of the signs that suit these very cases best."""
    weights = torch.tensor(list(itertools.product(WEIGHTS_TRIED, repeat=signs.shape[2]))[1:]).float()
    scores = signs @ weights.T
    leads = scores[:, 0] > scores[:, 1:].amax(1)
    return list(leads[:, leads.sum(0).argmax()].tolist())
