"""The only module that knows TorchScript, which torch has deprecated."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def _quietly() -> Iterator[None]:
    # Deprecation and tracer warnings say nothing that the checks before release do not.
    with warnings.catch_warnings(action="ignore"):
        yield


def package(model: nn.Module, example: Tensor) -> bytes:
    """A file for `torch.jit.load`, without the debug records that hold source text and paths."""
    whole, stripped = io.BytesIO(), io.BytesIO()
    with _quietly():
        torch.jit.save(torch.jit.trace(model, example, check_trace=False), whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(stripped, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(name), source.read(name))
    return stripped.getvalue()


def load(file: bytes, device: torch.device | str = "cpu") -> nn.Module:
    with _quietly():
        return torch.jit.load(io.BytesIO(file), map_location=device).eval()


def load_for_queries(file: bytes, device: torch.device | str = "cpu") -> nn.Module:
    """A faster form that gives no gradients and cannot be saved."""
    with _quietly():
        return torch.jit.optimize_for_inference(torch.jit.freeze(load(file, device)))


@contextmanager
def unoptimised() -> Iterator[None]:
    """Run each operation as written: the optimiser's warm-up is slower than the few calls that we make."""
    with _quietly(), torch.jit.optimized_execution(False):
        yield
