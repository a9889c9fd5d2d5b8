"""The attacks that a buyer might run. Each is seeded, has a budget, and has its results checked."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from taggant.errors import InvalidInput
from taggant.tracing.copies import Predictor, predict
from taggant.tracing.transfer import transfer

from ..experiments import BUDGETS, TRANSFERRING, AttackName
from . import art
from .oracle import Oracle, QueryAccount, run_together
from .qeba import qeba
from .surfree import surfree

_SEARCHES = {"boundary": art.boundary, "hopskipjump": art.hopskipjump, "qeba": qeba, "surfree": surfree}


@dataclass(frozen=True)
class Outcome:
    # Where an attack failed, this holds the clean image.
    images: Tensor
    succeeded: Tensor
    queries: Tensor
    model_seconds: float


def attack(
    name: AttackName,
    model: Predictor,
    images: Tensor,
    labels: Tensor,
    seed: int,
    budget: int | None = None,
    device: torch.device | str = "cpu",
) -> Outcome:
    """Make `model`, which lies on `device`, get each float image wrong. Some attacks see only its labels."""
    if name not in BUDGETS:
        raise InvalidInput(f"there is no attack {name!r}; choose from {', '.join(BUDGETS)}")
    budget = BUDGETS[name] if budget is None else budget
    if budget < 1:
        raise InvalidInput("an attack needs a budget of at least 1")
    oracle, clean = Oracle(model, device), images.contiguous().numpy()

    if name == "pgd":
        assert isinstance(model, nn.Module)
        classes = predict(model, images[:1], device).shape[1]
        found, queries = (
            art.pgd(model, clean, labels.numpy(), classes, budget, torch.device(device)),
            [budget] * len(clean),
        )
    elif name in TRANSFERRING:
        pixels, targets, random = images.to(device), labels.to(device), np.random.default_rng(seed)
        found = (
            transfer(model, pixels, targets, budget, random, name.endswith("-ti"), name.startswith("mi-")).cpu().numpy()
        )
        queries = [budget] * len(clean)
    else:
        accounts = [QueryAccount(image, label, budget) for image, label in zip(clean, labels.tolist(), strict=True)]
        randoms = np.random.default_rng(seed).spawn(len(accounts))
        run_together(oracle, accounts, list(map(_SEARCHES[name], accounts, randoms)))
        found = np.stack([account.image if account.best is None else account.best for account in accounts])
        queries = [account.queries for account in accounts]

    results = torch.from_numpy(found).clamp(0, 1)
    succeeded = predict(model, results, device).argmax(1) != labels
    return Outcome(results, succeeded, torch.tensor(queries), oracle.seconds)
