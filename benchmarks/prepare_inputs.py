"""Turn the reference classifiers and test sets into files that `taggant` takes.

    python -m benchmarks.prepare_inputs SHARED runs/inputs

SHARED holds models/small_resnet.py with its weights, data/TASK-test.npz and data/photos. The first half of
each is the seller's samples, and is what every constant was tuned on. The second half is only reported on.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import torch

from taggant.inputs.samples import read_samples
from taggant.tracing import torchscript


def prepare(shared: Path, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    sys.path.insert(0, str(shared / "models"))
    load = importlib.import_module("small_resnet").load
    for task in ("cifar10", "gtsrb"):
        (output / f"{task}.pt").write_bytes(torchscript.package(load(task), torch.rand(2, 3, 32, 32)))
        data = np.load(shared / "data" / f"{task}-test.npz")
        middle = len(data["labels"]) // 2
        for name, half in (("seller", slice(middle)), ("held-out", slice(middle, None))):
            images, labels = data["images"][half], data["labels"][half]
            np.savez(output / f"{task}-{name}.npz", images=images, labels=labels, classes=data["classes"])
    photos = read_samples(shared / "data" / "photos", (224, 224))
    images, labels = photos.images.numpy(), np.array(photos.labels, int)
    for name, half in (("seller", slice(len(labels) // 2)), ("held-out", slice(len(labels) // 2, None))):
        np.savez(output / f"photos-{name}.npz", images=images[half], labels=labels[half])


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), Path(sys.argv[2]))
