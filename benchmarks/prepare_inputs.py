"""Turn the reference classifiers and test sets into files that `taggant` takes.

    python benchmarks/prepare_inputs.py SHARED runs/inputs

SHARED holds models/small_resnet.py with its weights, and data/TASK-test.npz. The first half of a test set
is the seller's samples, and is what every constant was tuned on. The second half is only reported on.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
import torch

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


if __name__ == "__main__":
    prepare(Path(sys.argv[1]), Path(sys.argv[2]))
