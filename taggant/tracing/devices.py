"""Where heavy tensor work runs. Traces themselves always run on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from taggant.errors import InvalidInput
from taggant.settings import settings_from_environment


def chosen_device() -> torch.device:
    name, gpus = settings_from_environment().device, torch.cuda.device_count()
    device = torch.device(("cuda" if gpus else "cpu") if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InvalidInput(f"TAGGANT_DEVICE is {name}, and torch finds {gpus} GPUs here")
    return device


@contextmanager
def full_precision() -> Iterator[None]:
    """By default a GPU's convolutions keep 10 bits, and neither an attack's probes nor a release check survive that."""
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        yield
