"""Real images that need no download: scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, 1998)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor

from taggant.evaluation.training import train
from taggant.inputs.framing import resized
from taggant.options import QUICK_TRAINING, Training, validated
from taggant.progress import Progress, no_progress

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SIDE = 32
TRAINING, SAMPLES = 1100, 500
EPOCHS = 8


@dataclass(frozen=True)
class Digits:
    model: Path
    samples: Path
    # Floats that neither training nor the seller has seen.
    images: Tensor
    labels: Tensor


def prepare_digits(folder: Path, progress: Progress = no_progress) -> Digits:
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    small = torch.from_numpy(digits.images[order, None] / 16).float()
    images = (resized(small, (SIDE, SIDE)) * 255).round().byte().repeat(1, 3, 1, 1)
    labels, unseen = digits.target[order], TRAINING + SAMPLES
    for name, part in (("training", slice(TRAINING)), ("samples", slice(TRAINING, unseen))):
        np.savez(folder / f"{name}.npz", images=images[part].numpy(), labels=labels[part], classes=NAMES)
    options = validated(Training, QUICK_TRAINING | {"epochs": EPOCHS})
    (folder / "digits.safetensors").write_bytes(train(str(folder / "training.npz"), options, folder, progress).file)
    return Digits(
        folder / "digits.safetensors",
        folder / "samples.npz",
        images[unseen:] / 255,
        torch.from_numpy(labels[unseen:]),
    )
