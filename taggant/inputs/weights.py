"""A network's weights, out of the files that training scripts write. None of a file's code is run."""

import io
import pickle
import re
from collections import OrderedDict
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from taggant.errors import InvalidInput, blaming_input

from . import own_networks

Weights = dict[str, Tensor]
QUANTISED = "the model is quantised, and marks need its floating-point weights; give it as it was before quantising"
# What DataParallel and torch.compile put into a name, at any depth.
WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged?|teacher)(?![a-z])", re.IGNORECASE)
DEEPEST_NESTING = 4


class Inert:
    """Stands for any object of a checkpoint that is not a tensor or a dict."""

    def __new__(cls, *args: object, **options: object) -> Self:
        return super().__new__(cls)

    def _ignore(self, *args: object, **options: object) -> None:
        pass

    __init__ = __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class _TensorsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor_v2", "_rebuild_parameter"):
            return getattr(torch._utils, name)
        if name == "_rebuild_qtensor":
            raise InvalidInput(QUANTISED)
        return Inert


_UNPICKLING = SimpleNamespace(
    __name__=__name__, Unpickler=_TensorsOnly, load=lambda file, **options: _TensorsOnly(file, **options).load()
)


def is_safetensors(file: bytes) -> bool:
    return file[8:9] == b"{"


def is_onnx(file: bytes) -> bool:
    """A protocol buffer that begins with a small version number."""
    return file[:1] == b"\x08" and file[1:2] < b"\x20"


def read_weights(file: bytes, allow_pickle: bool) -> tuple[Weights, dict[str, Any]]:
    """Every tensor by its dotted path, and what the file says of itself."""
    stated: dict[str, Any] = {}
    if is_safetensors(file):
        with blaming_input("the safetensors file cannot be read"):
            weights, stated = safetensors.torch.load(file), own_networks.description_in(file)
    elif is_onnx(file):
        raise InvalidInput(
            "this is an ONNX model, which cannot be marked; give the PyTorch model that it was exported from, "
            "as an architecture with its weights"
        )
    elif not allow_pickle:
        raise InvalidInput("the weights must be safetensors; other model files are taken on the command line only")
    else:
        with blaming_input("the weights are neither safetensors nor a PyTorch checkpoint"):
            saved = torch.load(io.BytesIO(file), "cpu", pickle_module=_UNPICKLING, weights_only=False)
        weights = dict(_tensors_in(saved))
    if not weights:
        raise InvalidInput(
            "the file holds no state dict; if it is a whole pickled model, save its state_dict() instead"
        )
    if any(each.dtype == torch.int8 and each.dim() > 1 for each in weights.values()):
        raise InvalidInput(QUANTISED)
    return weights, stated


def _tensors_in(saved: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor) and path:
        yield ".".join(path), saved.detach()
    elif isinstance(saved, dict) and len(path) < DEEPEST_NESTING:
        for name, value in saved.items():
            yield from _tensors_in(value, (*path, str(name)))


def weights_named(weights: Weights, names: Collection[str], architecture: str) -> tuple[Weights, list[str]]:
    """Those that have these names after one prefix, and notices of what is left out."""
    held = {WRAPPERS.sub("", name): value for name, value in weights.items()}
    wanted = {WRAPPERS.sub("", name): name for name in names}
    needed = [name for name in wanted if not name.endswith("num_batches_tracked")]
    prefixes = [name.removesuffix(needed[0]) for name in held if f".{name}".endswith(f".{needed[0]}")]
    missing = {prefix: [name for name in needed if prefix + name not in held] for prefix in prefixes or [""]}
    if not (whole := [prefix for prefix in missing if not missing[prefix]]):
        fewest = min(missing.values(), key=len)
        raise InvalidInput(f"the weights do not fit {architecture}: {len(fewest)} are missing, as {fewest[0]}")
    prefix, *others = [prefix for prefix in whole if not AVERAGED.search(prefix)] or whole
    for other in others:
        if not all(torch.equal(held[prefix + name], held[other + name]) for name in needed):
            raise InvalidInput(f"the file holds several networks, under {prefix!r} and {other!r}; save the one to sell")
    averaged = [each for each in whole if each not in (prefix, *others)]
    notices = [f"The file also holds averaged weights, under {each!r}. They were not used." for each in averaged]

    inside = {name.removeprefix(prefix) for name in held if name.startswith(prefix)}
    spare, parts = sorted(inside - set(wanted)), {name.partition(".")[0] for name in wanted}
    if surplus := [name for name in spare if name.partition(".")[0] in parts]:
        raise InvalidInput(
            f"the weights do not fit {architecture}: it has no place for {len(surplus)}, as {surplus[0]}"
        )
    if spare:
        notices.append(
            f"Left out, as no part of {architecture}: {', '.join(spare[:5])}{' and more' * (len(spare) > 5)}."
        )
    return {wanted[name]: held[prefix + name] for name in inside & set(wanted)}, notices
