"""Boundary, HopSkipJump and PGD, as the Adversarial Robustness Toolbox implements them."""

import logging
import warnings

import numpy as np
import torch
from greenlet import greenlet
from torch import nn

from .oracle import QueryAccount, Search, noisy_start

with warnings.catch_warnings(action="ignore"):
    from art.attacks.evasion import BoundaryAttack, HopSkipJump, ProjectedGradientDescent
    from art.estimators.classification import BlackBoxClassifier, PyTorchClassifier

logging.getLogger("art").setLevel(logging.ERROR)

PGD_RADIUS = 4 / 255


def boundary(account: QueryAccount, random: np.random.Generator) -> Search:
    return _as_search(BoundaryAttack, account, random)


def hopskipjump(account: QueryAccount, random: np.random.Generator) -> Search:
    return _as_search(HopSkipJump, account, random)


def _as_search(kind: type, account: QueryAccount, random: np.random.Generator) -> Search:
    """ART attacks one image at a time. Pausing it at each query lets many images share a batch."""

    def ask(queries: np.ndarray) -> np.ndarray:
        fooled = runner.parent.switch(queries.astype(np.float32, copy=False))
        # To an untargeted attack there are two classes: right and wrong.
        return np.stack([~fooled, fooled], 1).astype(np.float32)

    # ART would draw its own starting point unseeded.
    start = yield from noisy_start(account.image, random)
    np.random.seed(random.integers(2**32))
    estimator = BlackBoxClassifier(ask, account.image.shape, 2, clip_values=(0, 1))
    attack = kind(estimator, targeted=False, batch_size=10_000, max_iter=account.budget, verbose=False)
    runner = greenlet(lambda: attack.generate(account.image[None], x_adv_init=start[None]))
    try:
        queries = runner.switch()
        while not runner.dead:
            queries = runner.switch((yield queries))
    finally:
        runner.throw()


def pgd(
    model: nn.Module, images: np.ndarray, labels: np.ndarray, classes: int, steps: int, device: torch.device
) -> np.ndarray:
    # ART moves the model to the current GPU unless it is told otherwise.
    with torch.cuda.device(device.index if device.type == "cuda" and device.index is not None else -1):
        kind = "gpu" if device.type == "cuda" else "cpu"
        estimator = PyTorchClassifier(
            model, nn.CrossEntropyLoss(), images.shape[1:], classes, clip_values=(0, 1), device_type=kind
        )
    attack = ProjectedGradientDescent(
        estimator,
        eps=PGD_RADIUS,
        eps_step=PGD_RADIUS / 4,
        max_iter=steps,
        batch_size=len(images),
        verbose=False,
    )
    return attack.generate(images, labels)
